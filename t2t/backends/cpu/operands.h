// The operands of a product, in the form that the instructions take.
#pragma once
#include "vectors.h"

constexpr int64_t LINE = 16;  // A cache line holds so many results.

// Round a row to int8, so that no two neighbours exceed 128 together. Returns its scale.
static float round_row(const float* x, int64_t count, int8_t* rounded) {
  Floats most = _mm256_set1_ps(1e-30f), spoiled = {};
  for (int64_t k = 0; k < count; k += 16) {
    auto size = [=](int64_t at) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), load(x + at)); };
    const Floats first = size(k), second = size(k + 8);
    const Floats pairs = _mm256_shuffle_ps(first, second, 0x88) + _mm256_shuffle_ps(first, second, 0xDD);
    most = _mm256_max_ps(most, pairs);
    spoiled = _mm256_or_ps(spoiled, pairs * 0);  // NaN if a number is not finite, which a maximum may forget.
  }
  const float scale = largest_of(most) * (1.0f / 127), factor = 1 / scale;
  const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (int64_t k = 0; k < count; k += 32) {
    auto to_integers = [=](int64_t at) { return _mm256_cvtps_epi32(load(x + at) * factor); };
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(to_integers(k), to_integers(k + 8)),
                                             _mm256_packs_epi32(to_integers(k + 16), to_integers(k + 24)));
    _mm256_storeu_si256((__m256i*)(rounded + k), _mm256_permutevar8x32_epi32(bytes, in_order));
  }
  return scale + total(spoiled);
}

// A tile's rows in int8. Their scales are written to `scales`.
template <int64_t COUNT>
struct RoundedRows {
  std::unique_ptr<int8_t[]> values;
  const float* rows[COUNT];  // Typed as floats, because four bytes move into a lane together.

  RoundedRows(const float* const (&x)[COUNT], int64_t inputs, float* scales) : values(new int8_t[COUNT * inputs]) {
    for (int i = 0; i < COUNT; i++) {
      scales[i] = round_row(x[i], inputs, &values[i * inputs]);
      rows[i] = (const float*)&values[i * inputs];
    }
  }
};

// Weights in fp32 are read as they are stored.
static const float* weights_operand(const float* w, int64_t, std::vector<float>&) { return w; }

// Those in int8 get 128 added, as the instructions want one side unsigned.
static const int8_t* weights_operand(const int8_t* w, int64_t count, std::vector<int8_t>& buffer) {
  buffer.resize(count);
  std::transform(w, w + count, buffer.data(), [](int8_t weight) { return weight ^ -128; });
  return buffer.data();
}
