// Decoding's inner loops for x86 CPUs. decoding.py has each in JAX, and checks what they assume.
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "xla_call.h"

// The usual operators work on all of a vector's numbers at once.
using Floats = __m256;  // 8 of them.
using Whole = __v8si;   // 8 int32, or 32 int8.

static Floats load(const float* from) { return _mm256_loadu_ps(from); }
static Whole load(const int8_t* from) { return (Whole)_mm256_loadu_si256((const __m256i*)from); }

static Floats add_products(Floats sums, Floats x, Floats w) { return _mm256_fmadd_ps(x, w, sums); }

// x * (w + 128), as the instruction wants one side unsigned. It adds neighbours in 16 bits, so two
// neighbours of x must not exceed 128 together.
static Whole add_products(Whole sums, Whole x, Whole w) {
  __m256i pairs = _mm256_maddubs_epi16((__m256i)w ^ _mm256_set1_epi8(-128), (__m256i)x);
  return sums + (Whole)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

// The total of each of four vectors.
static __m128 totals(Floats a, Floats b, Floats c, Floats d) {
  Floats halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

static __m128i totals(Whole a, Whole b, Whole c, Whole d) {
  auto add = [](auto a, auto b) { return _mm256_hadd_epi32((__m256i)a, (__m256i)b); };
  __m256i halves = add(add(a, b), add(c, d));
  return _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

static float total(Floats x) { return totals(x, x, x, x)[0]; }

static float largest_of(Floats x) {
  float largest = x[0];
  for (int i = 1; i < 8; i++) largest = std::max(largest, x[i]);
  return largest;
}

// e^x for x <= 0, as 2^n e^r with a small r, whose series is short.
static Floats exponential(Floats x) {
  x = _mm256_max_ps(_mm256_set1_ps(-87), x);
  Floats n = _mm256_round_ps(x * float(M_LOG2E), _MM_FROUND_TO_NEAREST_INT), r = x - n * float(M_LN2);
  Floats series = r * (1.0f / 720) + 1.0f / 120;
  for (float term : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + term;
  return series * (Floats)(((Whole)_mm256_cvtps_epi32(n) + 127) << 23);
}

// The log of the sum of e^x, over whole vectors.
static float log_sum_exp(const float* x, int64_t count) {
  Floats most = load(x), sums = {};
  for (int64_t i = 8; i < count; i += 8) most = _mm256_max_ps(most, load(x + i));
  const float largest = largest_of(most);
  for (int64_t i = 0; i < count; i += 8) sums += exponential(load(x + i) - largest);
  return largest + std::log(total(sums));
}

// finish(row, output, x[row] . w[output]), for two rows and four outputs at a time, which fit the
// registers. A task's band of rows and block of outputs fit the cache. At an edge, tiles overlap.
template <typename Number, typename Finish>
static void multiply(Call call, const Number* x, Finish finish) {
  const Number* w = call.array<Number>(1);
  using Vector = decltype(load(x));
  const int64_t rows = call.size(0, 0), inputs = call.size(0, 1), outputs = call.size(1, 0);
  const int64_t blocks = std::max<int64_t>(1, outputs / 64), band = 64;
  call.share(blocks * ((rows + band - 1) / band), [=, y = call.result()](int64_t task) {
    const int64_t block = task % blocks, top = task / blocks * band;
    const int64_t end = block + 1 == blocks ? outputs : (block + 1) * 64;
    const int64_t bottom = std::min(rows, top + band);
    const int64_t stride = 4 * sizeof(Vector) / ((bottom - top + 1) / 2);
    for (int64_t next = block * 64; next < end; next += 4) {
      const int64_t output = std::min(next, end - 4);
      const char* ahead = (const char*)(w + (output + 4) * inputs);
      for (int64_t first = top; first < bottom; first += 2) {
        const int64_t row[2] = {first, std::min(first + 1, bottom - 1)};
        Vector sums[2][4] = {};
        for (int64_t k = 0; k < inputs; k += sizeof(Vector) / sizeof(Number)) {
          __builtin_prefetch(ahead += stride);
          for (int j = 0; j < 4; j++)
            for (int i = 0; i < 2; i++)
              sums[i][j] = add_products(sums[i][j], load(x + row[i] * inputs + k),
                                        load(w + (output + j) * inputs + k));
        }
        for (int i = 0; i < 2; i++) {
          auto four = totals(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
          _mm_storeu_ps(y + row[i] * outputs + output, finish(row[i], output, four));
        }
      }
    }
  });
}

// x [rows inputs], w [outputs inputs].
KERNEL(float_product) {
  multiply(call, call.array(0), [](int64_t, int64_t, __m128 sums) { return sums; });
}

// Round a row to int8, so that no two neighbours exceed 128 together. Returns its scale.
static float round_row(const float* x, int64_t count, int8_t* rounded) {
  Floats most = _mm256_set1_ps(1e-30f), spoiled = {};
  for (int64_t k = 0; k < count; k += 8) {
    Floats sizes = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), load(x + k));
    most = _mm256_max_ps(most, _mm256_hadd_ps(sizes, sizes));
    spoiled += sizes * 0;  // NaN if any number is not finite, which the maximum may forget.
  }
  const float scale = largest_of(most) * (1.0f / 127), factor = 1 / scale;
  for (int64_t k = 0; k < count; k += 8) {
    __m256i whole = _mm256_cvtps_epi32(load(x + k) * factor);
    __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64((__m128i*)(rounded + k), _mm_packs_epi16(narrow, narrow));
  }
  return scale + total(spoiled);
}

// The same with w in int8, and then the scales of its outputs. It rounds each row of x.
KERNEL(int8_product) {
  const int64_t rows = call.size(0, 0), inputs = call.size(0, 1), band = 64;
  std::unique_ptr<int8_t[]> x(new int8_t[rows * inputs]);
  std::vector<int32_t> excesses(rows);
  std::vector<float> scales(rows);
  call.share((rows + band - 1) / band, [&](int64_t task) {
    for (int64_t row = task * band; row < std::min(rows, (task + 1) * band); row++) {
      int8_t* rounded = x.get() + row * inputs;
      scales[row] = round_row(call.array(0) + row * inputs, inputs, rounded);
      excesses[row] = 128 * std::accumulate(rounded, rounded + inputs, 0);
    }
  });
  const float *of_row = scales.data(), *of_output = call.array(2);
  multiply(call, x.get(), [=, excess = excesses.data()](int64_t row, int64_t output, __m128i sums) {
    __m128 exact = _mm_cvtepi32_ps(_mm_sub_epi32(sums, _mm_set1_epi32(excess[row])));
    return exact * of_row[row] * _mm_loadu_ps(of_output + output);
  });
}

// [rows columns]: of each row.
KERNEL(log_sum_exp_of_rows) {
  const int64_t columns = call.size(0, 1), whole = columns / 8 * 8;
  call.share(call.size(0, 0), [=](int64_t row) {
    const float* x = call.array(0) + row * columns;
    float rest[8];
    std::fill(std::copy(x + whole, x + columns, rest + 1), rest + 8, -INFINITY);
    rest[0] = log_sum_exp(x, whole);
    call.result()[row] = log_sum_exp(rest, 8);
  });
}

// [rows columns]: each row at a mean square of 1. Then epsilon, and whether to centre it first.
KERNEL(normalise) {
  const int64_t columns = call.size(0, 1);
  auto mean = [=](Floats sums) { return total(sums) / columns; };
  for (int64_t row = 0; row < call.size(0, 0); row++) {
    const float* x = call.array(0) + row * columns;
    Floats sums = {}, squares = {};
    for (int64_t i = 0; i < columns; i += 8) sums += load(x + i);
    const float centre = *call.array<bool>(2) ? mean(sums) : 0;
    for (int64_t i = 0; i < columns; i += 8)
      squares += (load(x + i) - centre) * (load(x + i) - centre);
    const float factor = 1 / std::sqrt(mean(squares) + *call.array(1));
    float* y = call.result() + row * columns;
    for (int64_t i = 0; i < columns; i++) y[i] = (x[i] - centre) * factor;
  }
}

// One query's result, from the keys at `places`, four at a time.
static void attend_to(const std::vector<int64_t>& places, const float* query, const float* keys,
                      const float* values, const float* bias, int64_t width, float* scores,
                      float* y) {
  const int64_t count = places.size(), padded = (count + 7) / 8 * 8;
  const float scale = 1 / std::sqrt(float(width));
  for (int64_t first = 0; first < count; first += 4) {
    int64_t at[4];
    for (int i = 0; i < 4; i++) at[i] = places[std::min(first + i, count - 1)];
    Floats sums[4] = {};
    for (int64_t d = 0; d < width; d += 8) {
      for (int i = 0; i < 4; i++) sums[i] += load(query + d) * load(keys + at[i] * width + d);
      for (int i = d / 8 % 2; i < 4; i += 2) __builtin_prefetch(values + at[i] * width + d);
    }
    __m128 biases = {bias[at[0]], bias[at[1]], bias[at[2]], bias[at[3]]};
    _mm_storeu_ps(scores + first, totals(sums[0], sums[1], sums[2], sums[3]) * scale + biases);
  }
  std::fill(scores + count, scores + padded, -INFINITY);
  const float log_total = log_sum_exp(scores, padded);
  for (int64_t i = 0; i < padded; i += 8)
    _mm256_storeu_ps(scores + i, exponential(load(scores + i) - log_total));
  for (int64_t d = 0; d < width; d += 32) {
    Floats sums[4] = {};
    for (int64_t i = 0; i < count; i++)
      for (int j = 0; j < 4; j++) sums[j] += scores[i] * load(values + places[i] * width + d + 8 * j);
    for (int j = 0; j < 4; j++) _mm256_storeu_ps(y + d + 8 * j, sums[j]);
  }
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
      for (int64_t key = 0; key < keys; key++)
        if (*mask++) places.push_back(key);
      if (places.empty()) places.push_back(0);  // Padding, whose result is not used.
    }
    std::vector<float> scores(keys + 8);
    for (int64_t head = row * heads; head < (row + 1) * heads; head++)
      for (int64_t query = 0; query < queries; query++) {
        const int64_t own = (head * queries + query) * width, first = head * keys;
        const int64_t biased = call.size(4, 2) == 1 ? head : head * queries + query;
        attend_to(allowed[query], call.array(0) + own, call.array(1) + first * width,
                  call.array(2) + first * width, call.array(4) + biased * keys, width,
                  scores.data(), call.result() + own);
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
  const int64_t whole = count / 8 * 8;
  for (int64_t i = 0; i < whole; i += 8) {
    auto allowed = (Whole)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)(mask + i)));
    _mm256_storeu_ps(scores + i, allowed > 0 ? load(scores + i) + load(bias + i) : _mm256_set1_ps(-1e30f));
  }
  for (int64_t i = whole; i < padded; i++) scores[i] = i < count && mask[i] ? scores[i] + bias[i] : -1e30f;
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
      const int64_t count = std::min(band, queries - first), own = (head * queries + first) * width;
      const bool* mask = call.array<bool>(3) + (head / heads * queries + first) * keys;
      int64_t seen = 1;  // The keys after these are padding.
      for (int64_t i = 0; i < count; i++)
        for (int64_t key = keys; key > seen; key--)
          if (mask[i * keys + key - 1]) seen = key;
      const int64_t padded = (seen + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
      for (int64_t i = 0; i < count * width; i++) q[i] = call.array(0)[own + i] * scale;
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
        for (int64_t d = 0; d < width; d++) call.result()[own + i * width + d] = y[i * width + d] / sums[i];
    }
  });
}
