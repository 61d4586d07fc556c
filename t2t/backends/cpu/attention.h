// Equation 1, for a decoding step and for an encoder.
#include "vectors.h"

// Sum the weighted values at `places`, 8 * VECTORS columns at a time, and move `values` and `y` on.
template <int VECTORS, typename Stored>
static void weighted_sum(const int32_t* places, int64_t count, const float* weights, float factor,
                         const Stored*& values, int64_t width, float*& y, const float* end) {
  for (; y + 8 * VECTORS <= end; y += 8 * VECTORS, values += 8 * VECTORS) {
    Floats sums[VECTORS] = {};
    for (int64_t i = 0; i < count; i++)
      EACH(j, VECTORS) sums[j] += weights[i] * load(values + places[i] * width + 8 * j);
    EACH(j, VECTORS) _mm256_storeu_ps(y + 8 * j, sums[j] * factor);
  }
}

// One query's scores for the keys at `places`, eight at a time. It prefetches their values.
template <typename Stored>
static void score(const int32_t* places, int64_t count, const float* query, const Stored* keys,
                  const Stored* values, const float* bias, int64_t width, int64_t next_head, float* scores) {
  const float scale = 1 / std::sqrt(float(width));
  for (int64_t first = 0; first < count; first += 8) {
    const int32_t* at = places + first;
    Floats sums[8] = {}, biases;
    EACH(i, 8) biases[i] = bias[at[i]];
    for (int64_t d = 0; d < width; d += 8) {
      EACH(i, 8) sums[i] += load(query + d) * load(keys + at[i] * width + d);
      if (d * sizeof(Stored) % 64 == 0) EACH(i, 8) {
        __builtin_prefetch(keys + next_head + at[i] * width + d, 0, 2);
        __builtin_prefetch(values + at[i] * width + d, 0, 2);
      }
    }
    const Floats all = _mm256_set_m128(totals(sums[4], sums[5], sums[6], sums[7]), totals(sums[0], sums[1], sums[2], sums[3]));
    const Integers is_real = Integers{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count - first);
    _mm256_storeu_ps(scores + first, is_real ? all * scale + biases : _mm256_set1_ps(-INFINITY));
  }
}

// The bias [batch-or-1 heads queries-or-1 keys] of one query. `head` counts through the whole batch.
static const float* bias_of(Call call, int64_t head, int64_t query) {
  const int64_t queries = call.size(4, 2), own = call.size(4, 0) == 1 ? head % call.size(4, 1) : head;
  return call.array(4) + (own * queries + (queries == 1 ? 0 : query)) * call.size(4, 3);
}

// Queries [batch heads queries width], keys, values, mask [batch queries keys] and bias. A query reads
// only the keys that its mask allows: of a search's cache, very few. The width is a multiple of 8.
template <typename Stored>
static void attend_sparsely(Call call) {
  const int64_t heads = call.size(0, 1), queries = call.size(0, 2), width = call.size(0, 3);
  const int64_t keys = call.size(1, 2), stride = keys + 8;
  call.share(call.size(0, 0), [=](int64_t row) {
    int32_t places[stride];
    static thread_local std::vector<float> buffer;
    buffer.resize(heads * stride);
    float *const scores = buffer.data(), sums[heads];
    for (int64_t query = 0; query < queries; query++) {
      const int8_t* mask = call.array<int8_t>(3) + (row * queries + query) * keys;
      int64_t count = 0, key = 0;
      for (; key + 32 <= keys; key += 32)
        for (uint32_t bits = _mm256_movemask_epi8((__m256i)(load(mask + key) << 7)); bits; bits &= bits - 1)
          places[count++] = key + __builtin_ctz(bits);
      for (; key < keys; key++) places[count] = key, count += mask[key];
      std::fill_n(places + count, 8, count ? places[0] : 0);  // `score` reads whole groups of eight.
      auto stored = [=](int argument, int64_t head) { return call.array<Stored>(argument) + (row * heads + head) * keys * width; };
      auto offset = [=](int64_t head) { return ((row * heads + head) * queries + query) * width; };
      // Each stage runs for all heads, so that the CPU can overlap their long chains of instructions.
      for (int64_t head = 0; head < heads && count; head++)
        score(places, count, call.array(0) + offset(head), stored(1, head), stored(2, head),
              bias_of(call, row * heads + head, query), width, keys * width, scores + head * stride);
      for (int64_t head = 0; head < heads; head++) sums[head] = count ? exponentiate(scores + head * stride, count) : 1;
      for (int64_t head = 0; head < heads; head++) {
        const Stored* values = stored(2, head);
        float *y = call.result() + offset(head), *const end = y + width;
        for (auto sum : {weighted_sum<8, Stored>, weighted_sum<4, Stored>, weighted_sum<3, Stored>, weighted_sum<1, Stored>})
          if (y < end) sum(places, count, scores + head * stride, 1 / sums[head], values, width, y, end);
      }
    }
  });
}

KERNEL(attend) { attend_sparsely<float>(call); }
KERNEL(attend_to_halves) { attend_sparsely<Half>(call); }
KERNEL(leave_unwritten) {}  // A KV cache from here costs no memory where nothing is ever stored.

constexpr int64_t TILE_ROWS = 6, TILE_COLUMNS = 16;  // Twelve sums, in twelve registers.

// out[i][j] = the sum over k of left[i][k] * right[k][j], for one tile.
static void tile(const float* left, int64_t left_stride, const float* right, int64_t depth,
                 float* out, int64_t out_stride) {
  Floats sums[TILE_ROWS][2] = {};
  for (int64_t k = 0; k < depth; k++) {
    const Floats columns[2] = {load(right + k * TILE_COLUMNS), load(right + k * TILE_COLUMNS + 8)};
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
      const Floats factor = _mm256_set1_ps(left[i * left_stride + k]);
      for (int j = 0; j < 2; j++) sums[i][j] = add_products(sums[i][j], factor, columns[j]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < TILE_ROWS; i++)
    for (int j = 0; j < 2; j++) _mm256_storeu_ps(out + i * out_stride + 8 * j, sums[i][j]);
}

// Apply the bias and the mask to `padded` scores, and `exponentiate` them.
static float weigh(float* scores, const float* bias, const bool* mask, int64_t count, int64_t padded) {
  const int64_t vectorized = count / 8 * 8;
  for (int64_t i = 0; i < vectorized; i += 8) {
    auto allowed = (Integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)(mask + i)));
    _mm256_storeu_ps(scores + i, allowed > 0 ? load(scores + i) + load(bias + i) : _mm256_set1_ps(-1e30f));
  }
  for (int64_t i = vectorized; i < padded; i++) scores[i] = i < count && mask[i] ? scores[i] + bias[i] : -1e30f;
  return exponentiate(scores, padded);
}

// As `attend`, for an encoder, whose queries each read most keys. The scores never leave the cache.
KERNEL(attend_densely) {
  const int64_t heads = call.size(0, 1), queries = call.size(0, 2), width = call.size(0, 3);
  const int64_t keys = call.size(1, 2);
  constexpr int64_t band = 4 * TILE_ROWS;
  const int64_t room = (keys + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
  call.share(call.size(0, 0) * heads, [=](int64_t head) {
    // The keys and the values, in panels of a tile's columns.
    std::vector<float> k(room * width), v(room * width), q(band * width), y(band * width), scores(band * room);
    const float *all_keys = call.array(1) + head * keys * width, *all_values = call.array(2) + head * keys * width;
    for (int64_t key = 0; key < keys; key++)
      for (int64_t d = 0; d < width; d++) {
        k[(key / TILE_COLUMNS * width + d) * TILE_COLUMNS + key % TILE_COLUMNS] = all_keys[key * width + d];
        v[(d / TILE_COLUMNS * room + key) * TILE_COLUMNS + d % TILE_COLUMNS] = all_values[key * width + d];
      }
    const float scale = 1 / std::sqrt(float(width));
    for (int64_t first = 0; first < queries; first += band) {
      const int64_t count = std::min(band, queries - first), offset = (head * queries + first) * width;
      const bool* mask = call.array<bool>(3) + (head / heads * queries + first) * keys;
      int64_t seen = 1;  // The keys after these are padding.
      for (int64_t i = 0; i < count; i++)
        for (int64_t key = keys; key > seen; key--)
          if (mask[i * keys + key - 1]) seen = key;
      const int64_t padded = (seen + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
      for (int64_t i = 0; i < count * width; i++) q[i] = call.array(0)[offset + i] * scale;
      for (int64_t key = 0; key < padded; key += TILE_COLUMNS)
        for (int64_t i = 0; i < count; i += TILE_ROWS)
          tile(&q[i * width], width, &k[key * width], width, &scores[i * room + key], room);
      float sums[band];
      for (int64_t i = 0; i < count; i++)
        sums[i] = weigh(&scores[i * room], bias_of(call, head, first + i), mask + i * keys, seen, padded);
      for (int64_t d = 0; d < width; d += TILE_COLUMNS)
        for (int64_t i = 0; i < count; i += TILE_ROWS)
          tile(&scores[i * room], room, &v[d * room], seen, &y[i * width + d], width);
      for (int64_t i = 0; i < count; i++)
        for (int64_t d = 0; d < width; d++) call.result()[offset + i * width + d] = y[i * width + d] / sums[i];
    }
  });
}
