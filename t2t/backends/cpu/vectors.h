// Arithmetic on AVX2's vectors, which all kernels share.
#pragma once
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "xla_call.h"

// A short loop that is unrolled, so that the arrays it indexes can be registers.
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; i++)

// The usual operators work on all of a vector's numbers at once.
using Floats = __m256;  // 8 of them.
using Integers = __v8si;   // 8 int32, or 32 int8.
using Half = uint16_t;  // The bits of an fp16 number.
#ifdef __AVX512BW__
using Widest = __m512;
#else
using Widest = Floats;
#endif
constexpr int64_t WIDEST = sizeof(Widest) / sizeof(float);

static Floats load(const float* from) { return _mm256_loadu_ps(from); }
static Floats load(const Half* from) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from)); }
static Integers load(const int8_t* from) { return (Integers)_mm256_loadu_si256((const __m256i*)from); }

static Floats add_products(Floats sums, Floats x, Floats w) { return _mm256_fmadd_ps(x, w, sums); }

// x * (w + 128), as the instruction wants one side unsigned. It adds neighbours in 16 bits, so two
// neighbours of x must not exceed 128 together.
static Integers add_products(Integers sums, Integers x, Integers w) {
  __m256i pairs = _mm256_maddubs_epi16((__m256i)w ^ _mm256_set1_epi8(-128), (__m256i)x);
  return sums + (Integers)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

// The total of each of four vectors.
static __m128 totals(Floats a, Floats b, Floats c, Floats d) {
  Floats halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

static __m128i totals(Integers a, Integers b, Integers c, Integers d) {
  auto add = [](auto a, auto b) { return _mm256_hadd_epi32((__m256i)a, (__m256i)b); };
  __m256i halves = add(add(a, b), add(c, d));
  return _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

static Floats swap_halves(Floats x) { return _mm256_permute2f128_ps(x, x, 1); }

static float total(Floats x) { return totals(x, x, x, x)[0]; }

static float largest_of(Floats x) {
  x = _mm256_max_ps(x, swap_halves(x)), x = _mm256_max_ps(x, _mm256_permute_ps(x, 0x4E));
  return std::max(x[0], x[1]);
}

// e^x for x <= 0, as 2^n e^r with a small r, whose series is short. Below e^-80 it is 0.
template <typename Vector>
static Vector exponential(Vector x) {
  constexpr float ROUNDER = 0x1.8p23f + 127;  // Adding it leaves n + 127 in the lowest bits.
  const Vector shifted = x * float(M_LOG2E) + ROUNDER, r = x - (shifted - ROUNDER) * float(M_LN2);
  Vector series = r * (1.0f / 720) + 1.0f / 120;
  for (float term : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + term;
  return x < -80 ? Vector{} : series * (Vector)((decltype(x < x))shifted << 23);
}

// Turn scores into softmax's weights that are yet to be divided by their sum, which it returns.
// The scores must be padded with very negative ones, up to a multiple of 8.
static float exponentiate(float* scores, int64_t count) {
  Floats most = load(scores), sums = {};
  for (int64_t i = 8; i < count; i += 8) most = _mm256_max_ps(most, load(scores + i));
  const float largest = largest_of(most);
  for (int64_t i = 0; i < count; i += 8) {
    const Floats weights = exponential(load(scores + i) - largest);
    _mm256_storeu_ps(scores + i, weights), sums += weights;
  }
  return total(sums);
}
