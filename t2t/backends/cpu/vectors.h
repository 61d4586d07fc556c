// Arithmetic on AVX2's vectors, which all kernels share.
#pragma once
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "xla_call.h"

// A short loop that is unrolled, so that the arrays it indexes can be registers.
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; i++)

// The usual operators work on all of a vector's numbers at once.
using Floats = __m256;  // 8 of them.
using Integers = __v8si;   // 8 int32, or 32 int8.

static Floats load(const float* from) { return _mm256_loadu_ps(from); }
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
  return series * (Floats)(((Integers)_mm256_cvtps_epi32(n) + 127) << 23);
}

// The log of the sum of e^x, over whole vectors.
static float log_sum_exp(const float* x, int64_t count) {
  Floats most = load(x), sums = {};
  for (int64_t i = 8; i < count; i += 8) most = _mm256_max_ps(most, load(x + i));
  const float largest = largest_of(most);
  for (int64_t i = 0; i < count; i += 8) sums += exponential(load(x + i) - largest);
  return largest + std::log(total(sums));
}
