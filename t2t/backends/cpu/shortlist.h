// Choosing a shortlist of tokens for each row, and scoring it. Token ids travel as floats.
#include "products.h"

// A value that at least `count` of the row's numbers reach, and seldom many more. It is found by
// bisection among the maxima of sixteen numbers each.
static float threshold(const float* x, int64_t columns, int64_t count) {
  const int64_t groups = columns / 128;
  if (8 * groups < count) return -INFINITY;
  std::unique_ptr<Floats[]> maxima(new Floats[groups]);
  Floats least = _mm256_set1_ps(INFINITY), most = -least;
  for (int64_t group = 0; group < groups; group++) {
    Floats largest = load(x + 128 * group);
    for (int i = 8; i < 128; i += 8) largest = _mm256_max_ps(largest, load(x + 128 * group + i));
    maxima[group] = largest, least = _mm256_min_ps(least, largest), most = _mm256_max_ps(most, largest);
  }
  float low = -largest_of(-least), high = largest_of(most);
  for (int round = 0; round < 12; round++) {
    const float middle = (low + high) / 2;
    Integers reaching = {};
    for (int64_t group = 0; group < groups; group++) reaching -= maxima[group] >= middle;
    (total(_mm256_cvtepi32_ps((__m256i)reaching)) >= count ? low : high) = middle;
  }
  return low;
}

// Estimates [rows columns], certain [sentences tokens], needed [rows]. A row's result has its sentence's
// certain tokens once each, and then those with the highest estimates.
KERNEL(choose_tokens) {
  const int64_t rows = call.size(0, 0), columns = call.size(0, 1), count = call.result_size(1);
  call.share(rows, [=](int64_t row) {
    float *y = call.result() + row * count, *const end = y + count;
    std::fill(y, end, 0);
    if (!call.array<bool>(2)[row]) return;
    std::vector<bool> is_chosen(columns);
    const int32_t* certain = call.array<int32_t>(1) + row / (rows / call.size(1, 0)) * call.size(1, 1);
    for (int64_t i = 0; i < call.size(1, 1) && y < end; i++)
      if (!is_chosen[certain[i]]) is_chosen[certain[i]] = true, *y++ = certain[i];

    const float* x = call.array(0) + row * columns;
    const float least = threshold(x, columns, count);
    std::vector<std::pair<float, int32_t>> likely;
    likely.reserve(2 * count);
    auto consider = [&](int32_t token) {
      if (x[token] >= least && !is_chosen[token]) likely.emplace_back(-x[token], token);
    };
    const int64_t vectorized = columns / 32 * 32;
    for (int64_t first = 0; first < vectorized; first += 32) {
      uint32_t bits = 0;
      EACH(i, 4) bits |= uint32_t(_mm256_movemask_ps((Floats)(load(x + first + 8 * i) >= least))) << 8 * i;
      for (; bits; bits &= bits - 1) consider(first + __builtin_ctz(bits));
    }
    for (int64_t token = vectorized; token < columns; token++) consider(token);
    const auto last = likely.begin() + std::min<int64_t>(end - y, likely.size());  // NaNs leave too few.
    std::nth_element(likely.begin(), last, likely.end());
    std::transform(likely.begin(), last, y, [](auto& each) { return each.second; });
  });
}

// As a product of products.h, but only for each row's own outputs: tokens [rows count].
template <typename Weight>
static void multiply_chosen(Call call, const int32_t* tokens, const float* scales) {
  const int64_t inputs = call.size(0, 1), count = call.result_size(1), bytes = inputs * sizeof(Weight);
  call.share(call.size(0, 0), [=](int64_t row) {
    float* y = call.result() + row * count;
    if (!call.array<bool>(2)[row]) return (void)std::fill_n(y, count, 0);
    const Row<Weight> x(call.array(0) + row * inputs, inputs);
    const int32_t* chosen = tokens + row * count;
    auto weights = [=](int64_t i) { return call.array<Weight>(1) + chosen[std::min(i, count - 1)] * inputs; };
    for (int64_t i = 0; i < count; i += 4) {
      EACH(j, 4)
      for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)weights(i + 8 + j) + at);
      const char* ahead = (const char*)x.data();
      const auto sums = dot_products<1, Weight>(
          {x.data()}, {weights(i), weights(i + 1), weights(i + 2), weights(i + 3)}, inputs, ahead, 0);
      const __m128 four = x.finish(sums[0]);
      for (int j = 0; j < 4 && i + j < count; j++) y[i + j] = scales ? four[j] * scales[chosen[i + j]] : four[j];
    }
  });
}

KERNEL(float_product_at) { multiply_chosen<float>(call, call.array<int32_t>(3), nullptr); }
KERNEL(int8_product_at) { multiply_chosen<int8_t>(call, call.array<int32_t>(4), call.array(3)); }
