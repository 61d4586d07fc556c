// Equation 1, for a decoding step and for an encoder.
#include "vectors.h"

// The weighted sum of the values at `places`, over 8 * VECTORS columns.
template <int VECTORS>
static void weighted_sum(const std::vector<int64_t>& places, const float* weights, const float* values,
                         int64_t width, float* y) {
  Floats sums[VECTORS] = {};
  for (size_t i = 0; i < places.size(); i++)
    EACH(j, VECTORS) sums[j] += weights[i] * load(values + places[i] * width + 8 * j);
  EACH(j, VECTORS) _mm256_storeu_ps(y + 8 * j, sums[j]);
}

// One query's result, from the keys at `places`, four at a time. It prefetches the next head's.
static void attend_to(const std::vector<int64_t>& places, const float* query, const float* keys,
                      const float* values, const float* bias, int64_t width, int64_t next_head,
                      float* scores, float* y) {
  const int64_t count = places.size(), padded = (count + 7) / 8 * 8;
  const float scale = 1 / std::sqrt(float(width));
  for (int64_t first = 0; first < count; first += 4) {
    int64_t at[4];
    for (int i = 0; i < 4; i++) at[i] = places[std::min(first + i, count - 1)];
    Floats sums[4] = {};
    int64_t d = 0;
    for (; d + 16 <= width; d += 16) EACH(i, 4) {
      const int64_t offset = at[i] * width + d;
      EACH(j, 2) sums[i] += load(query + d + 8 * j) * load(keys + offset + 8 * j);
      __builtin_prefetch(keys + next_head + offset, 0, 2);
      __builtin_prefetch(values + next_head + offset, 0, 2);
    }
    if (d < width) EACH(i, 4) sums[i] += load(query + d) * load(keys + at[i] * width + d);
    __m128 biases = {bias[at[0]], bias[at[1]], bias[at[2]], bias[at[3]]};
    _mm_storeu_ps(scores + first, totals(sums[0], sums[1], sums[2], sums[3]) * scale + biases);
  }
  std::fill(scores + count, scores + padded, -INFINITY);
  const float log_total = log_sum_exp(scores, padded);
  for (int64_t i = 0; i < padded; i += 8)
    _mm256_storeu_ps(scores + i, exponential(load(scores + i) - log_total));
  int64_t d = 0;
  for (; d + 64 <= width; d += 64) weighted_sum<8>(places, scores, values + d, width, y + d);
  for (; d + 32 <= width; d += 32) weighted_sum<4>(places, scores, values + d, width, y + d);
  for (; d < width; d += 8) weighted_sum<1>(places, scores, values + d, width, y + d);  // The width is a multiple of 8.
}

// Queries [batch heads queries width], keys, values, mask [batch queries keys] and bias [batch heads
// queries-or-1 keys]. A query reads only the keys that its mask allows: of a search's cache, very few.
KERNEL(attend) {
  const int64_t heads = call.size(0, 1), queries = call.size(0, 2), width = call.size(0, 3);
  const int64_t keys = call.size(1, 2);
  call.share(call.size(0, 0), [=](int64_t row) {
    std::vector<std::vector<int64_t>> allowed(queries);
    const bool* mask = call.array<bool>(3) + row * queries * keys;
    for (auto& places : allowed) {
      places.reserve(keys);
      int64_t key = 0;
      for (; key + 32 <= keys; key += 32)
        for (uint32_t bits = _mm256_movemask_epi8((__m256i)(load((const int8_t*)mask + key) << 7)); bits; bits &= bits - 1)
          places.push_back(key + __builtin_ctz(bits));
      for (; key < keys; key++)
        if (mask[key]) places.push_back(key);
      mask += keys;
    }
    std::vector<float> scores(keys + 8);
    for (int64_t head = row * heads; head < (row + 1) * heads; head++)
      for (int64_t query = 0; query < queries; query++) {
        const int64_t offset = (head * queries + query) * width, first = head * keys;
        const int64_t biased = call.size(4, 2) == 1 ? head : head * queries + query;
        if (allowed[query].empty()) {  // Padding, whose result is not used.
          std::fill_n(call.result() + offset, width, 0);
          continue;
        }
        attend_to(allowed[query], call.array(0) + offset, call.array(1) + first * width,
                  call.array(2) + first * width, call.array(4) + biased * keys, width,
                  keys * width, scores.data(), call.result() + offset);
      }
  });
}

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

// Turn `padded` scores into weights that are yet to be divided by their sum, which it returns.
static float weigh(float* scores, const float* bias, const bool* mask, int64_t count, int64_t padded) {
  const int64_t vectorized = count / 8 * 8;
  for (int64_t i = 0; i < vectorized; i += 8) {
    auto allowed = (Integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)(mask + i)));
    _mm256_storeu_ps(scores + i, allowed > 0 ? load(scores + i) + load(bias + i) : _mm256_set1_ps(-1e30f));
  }
  for (int64_t i = vectorized; i < padded; i++) scores[i] = i < count && mask[i] ? scores[i] + bias[i] : -1e30f;
  Floats most = load(scores), sums = {};
  for (int64_t i = 8; i < padded; i += 8) most = _mm256_max_ps(most, load(scores + i));
  const float largest = largest_of(most);
  for (int64_t i = 0; i < padded; i += 8) {
    Floats below = load(scores + i) - largest, weights = below < -60 ? Floats{} : exponential(below);
    _mm256_storeu_ps(scores + i, weights);
    sums += weights;
  }
  return total(sums);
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
      for (int64_t i = 0; i < count; i++) {
        const int64_t biased = call.size(4, 2) == 1 ? head : head * queries + first + i;
        sums[i] = weigh(&scores[i * room], call.array(4) + biased * keys, mask + i * keys, seen, padded);
      }
      for (int64_t d = 0; d < width; d += TILE_COLUMNS)
        for (int64_t i = 0; i < count; i += TILE_ROWS)
          tile(&scores[i * room], room, &v[d * room], seen, &y[i * width + d], width);
      for (int64_t i = 0; i < count; i++)
        for (int64_t d = 0; d < width; d++) call.result()[offset + i * width + d] = y[i * width + d] / sums[i];
    }
  });
}
