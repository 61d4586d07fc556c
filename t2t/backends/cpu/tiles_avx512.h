// The product of 32 rows with a few outputs' weights, in fp32 and in int8, with AVX-512.
//
// As in tiles_avx2.h, each row has a lane of a vector, and a weight is broadcast to all lanes.
#pragma once
#include "operands.h"

constexpr int64_t LANES = 32;  // Two vectors, of which a tile with few rows uses one.
using Results = __m512[2];     // Those of one output.

// Transpose 16 x 16 numbers: first within each 4 x 4 block, and then the blocks.
static inline void transpose(__m512 (&v)[16]) {
  __m512 t[16];
  EACH(i, 4) {
    const __m512* four = v + 4 * i;
    const __m512 a = _mm512_unpacklo_ps(four[0], four[1]), b = _mm512_unpackhi_ps(four[0], four[1]);
    const __m512 c = _mm512_unpacklo_ps(four[2], four[3]), d = _mm512_unpackhi_ps(four[2], four[3]);
    t[4 * i] = _mm512_shuffle_ps(a, c, 0x44), t[4 * i + 1] = _mm512_shuffle_ps(a, c, 0xEE);
    t[4 * i + 2] = _mm512_shuffle_ps(b, d, 0x44), t[4 * i + 3] = _mm512_shuffle_ps(b, d, 0xEE);
  }
  EACH(i, 4) {
    const __m512 a = _mm512_shuffle_f32x4(t[i], t[4 + i], 0x88), b = _mm512_shuffle_f32x4(t[i], t[4 + i], 0xDD);
    const __m512 c = _mm512_shuffle_f32x4(t[8 + i], t[12 + i], 0x88), d = _mm512_shuffle_f32x4(t[8 + i], t[12 + i], 0xDD);
    v[i] = _mm512_shuffle_f32x4(a, c, 0x88), v[8 + i] = _mm512_shuffle_f32x4(a, c, 0xDD);
    v[4 + i] = _mm512_shuffle_f32x4(b, d, 0x88), v[12 + i] = _mm512_shuffle_f32x4(b, d, 0xDD);
  }
}

// columns[k] gets the k-th four bytes of each of the rows. `count` is a multiple of 8.
static std::unique_ptr<Results[]> in_lanes(const float* const (&rows)[LANES], int64_t count) {
  std::unique_ptr<Results[]> columns(new Results[count + 8]);  // The last block may be half empty.
  for (int half = 0; half < 2; half++)
    for (int64_t k = 0; k < count; k += 16) {
      __m512 block[16];
      EACH(i, 16) block[i] = _mm512_maskz_loadu_ps(k + 8 == count ? 0xFF : 0xFFFF, rows[16 * half + i] + k);
      transpose(block);
      EACH(i, 16) columns[k + i][half] = block[i];
    }
  return columns;
}

struct FloatTile {
  using Weight = float;
  std::unique_ptr<Results[]> columns;

  FloatTile() = default;
  FloatTile(const float* const (&rows)[LANES], int64_t inputs) : columns(in_lanes(rows, inputs)) {}

  template <int OUTPUTS, int HALVES>
  void multiply(const float* w, int64_t inputs, const char* ahead, int64_t step, Results* y) const {
    __m512 sums[OUTPUTS][HALVES] = {};
    for (int64_t k = 0; k < inputs; k++) {
      __builtin_prefetch(ahead + k * step, 0, 2);
      EACH(j, OUTPUTS) EACH(i, HALVES)
        sums[j][i] = _mm512_fmadd_ps(columns[k][i], _mm512_set1_ps(w[j * inputs + k]), sums[j][i]);
    }
    EACH(j, OUTPUTS) EACH(i, HALVES) y[j][i] = sums[j][i];
  }
};

struct Int8Tile {
  using Weight = int8_t;
  std::unique_ptr<Results[]> columns;  // Of four inputs each.
  Results scales;
  __m512i start[2];  // Takes away the 128 that is added to each weight.

  Int8Tile() = default;
  Int8Tile(const float* const (&rows)[LANES], int64_t inputs) {
    const RoundedRows<LANES> rounded(rows, inputs, (float*)scales);
    columns = in_lanes(rounded.rows, inputs / 4);
    __m512i excess[2] = {};
    for (int64_t k = 0; k < inputs / 4; k++)
      EACH(i, 2) add_quads(excess[i], _mm512_set1_epi8(-128), (__m512i)columns[k][i]);
    EACH(i, 2) start[i] = _mm512_sub_epi32(__m512i{}, excess[i]);
  }

  template <int OUTPUTS, int HALVES>
  void multiply(const int8_t* w, int64_t inputs, const char* ahead, int64_t step, Results* y) const {
    __m512i sums[OUTPUTS][HALVES];
    EACH(j, OUTPUTS) EACH(i, HALVES) sums[j][i] = start[i];
    for (int64_t k = 0; k < inputs / 4; k++) {
      __builtin_prefetch(ahead + k * step, 0, 2);
      EACH(j, OUTPUTS) EACH(i, HALVES)
        add_quads(sums[j][i], _mm512_set1_epi32(((const int32_t*)(w + j * inputs))[k]), (__m512i)columns[k][i]);
    }
    EACH(j, OUTPUTS) EACH(i, HALVES) y[j][i] = _mm512_cvtepi32_ps(sums[j][i]) * scales[i];
  }

  // Add the products of four bytes to each 32-bit sum.
  static void add_quads(__m512i& sums, __m512i unsigned_bytes, __m512i signed_bytes) {
#ifdef __AVX512VNNI__
    // With the intrinsic, GCC copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
    // The 16-bit sums cannot saturate, as `round_row` limits each two neighbours.
    const __m512i pairs = _mm512_maddubs_epi16(unsigned_bytes, signed_bytes);
    sums = _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#endif
  }
};

// A line of results for a tile's rows. Meanwhile it prefetches `lines` cache lines from `ahead`.
template <int HALVES, typename Tile>
static void multiply_line(const Tile& x, const typename Tile::Weight* w, int64_t inputs, const char*& ahead,
                          int64_t lines, const float* scales, float* const* y) {
  Results results[LINE];
  // Each of two passes prefetches its share of the bytes, advancing by `step` with every column.
  const int64_t bytes = 64 * lines / 2, columns = inputs * sizeof(*w) / 4;
  const int64_t step = (bytes + columns - 1) / columns;
  for (int first = 0; first < LINE; first += 8, ahead += bytes)
    x.template multiply<8, HALVES>(w + first * inputs, inputs, ahead, step, results + first);
  const __m512 factors = scales ? _mm512_loadu_ps(scales) : _mm512_set1_ps(1);
  EACH(half, HALVES) {
    __m512 block[16];
    EACH(j, 16) block[j] = results[j][half];
    transpose(block);
    EACH(i, 16) _mm512_storeu_ps(y[16 * half + i], block[i] * factors);
  }
}
