// The product of 16 rows with a few outputs' weights, in fp32 and in int8, with AVX2.
//
// The rows are rearranged so that each has a lane of a vector, and a weight is broadcast to all lanes.
// So the weights are read as they are stored, and no vector has to be summed across its lanes.
#pragma once
#include "operands.h"

constexpr int64_t LANES = 16;  // Two vectors, of which a tile with few rows uses one.
using Results = Floats[2];     // Those of one output.

// Transpose the 4 x 4 numbers in the vectors' lower halves, and those in their upper halves.
static void transpose_halves(Floats (&v)[4]) {
  const Floats a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpackhi_ps(v[0], v[1]);
  const Floats c = _mm256_unpacklo_ps(v[2], v[3]), d = _mm256_unpackhi_ps(v[2], v[3]);
  v[0] = _mm256_shuffle_ps(a, c, 0x44), v[1] = _mm256_shuffle_ps(a, c, 0xEE);
  v[2] = _mm256_shuffle_ps(b, d, 0x44), v[3] = _mm256_shuffle_ps(b, d, 0xEE);
}

// columns[k] gets the k-th four bytes of each of the rows.
static std::unique_ptr<Results[]> in_lanes(const float* const (&rows)[LANES], int64_t count) {
  std::unique_ptr<Results[]> columns(new Results[count]);
  for (int half = 0; half < 2; half++)
    for (int64_t k = 0; k < count; k += 4) {
      Floats four[4];
      for (int i = 0; i < 4; i++)
        four[i] = _mm256_set_m128(_mm_loadu_ps(rows[8 * half + 4 + i] + k), _mm_loadu_ps(rows[8 * half + i] + k));
      transpose_halves(four);
      for (int i = 0; i < 4; i++) columns[k + i][half] = four[i];
    }
  return columns;
}

struct FloatTile {
  using Weight = float;
  std::unique_ptr<Results[]> columns;

  FloatTile() = default;
  FloatTile(const float* const (&rows)[LANES], int64_t inputs) : columns(in_lanes(rows, inputs)) {}

  template <int OUTPUTS, int HALVES>
  void multiply(const float* w, int64_t inputs, Results* y) const {
    Floats sums[OUTPUTS][HALVES] = {};
    for (int64_t k = 0; k < inputs; k++)
      EACH(j, OUTPUTS) EACH(i, HALVES)
        sums[j][i] = add_products(sums[j][i], columns[k][i], _mm256_set1_ps(w[j * inputs + k]));
    EACH(j, OUTPUTS) EACH(i, HALVES) y[j][i] = sums[j][i];
  }
};

// AVX2 multiplies bytes into 16-bit sums, and widening those takes a second multiplication. So the
// sums stay in 16 bits for a run of inputs that cannot overflow them, whatever the weights: one in which
// the sizes of the inputs that share a sum add up to at most 255. The result is exact.
struct Int8Tile {
  using Weight = int8_t;
  using Shorts = __v16hu;  // Unsigned, so that they may wrap.
  struct Run {
    Shorts start[2];  // Takes away the 128 that is added to each weight.
    int64_t end;
  };
  std::unique_ptr<Results[]> columns;  // Of four inputs each.
  std::vector<Run> runs;
  Results scales;

  Int8Tile() = default;
  Int8Tile(const float* const (&rows)[LANES], int64_t inputs) {
    const RoundedRows<LANES> rounded(rows, inputs, (float*)scales);
    columns = in_lanes(rounded.rows, inputs / 4);
    runs.reserve(inputs / 4);
    Shorts sizes[2] = {}, more[2];
    Run run = {};
    for (; run.end < inputs / 4; run.end++) {
      const Results& x = columns[run.end];
      EACH(i, 2) more[i] = pair_sums(_mm256_abs_epi8((__m256i)x[i]), _mm256_set1_epi8(1));
      // A row of NaNs rounds to -128s, and exceeds the limit at once. Its result is NaN, but no run may be empty.
      if (run.end && _mm256_movemask_epi8((__m256i)(((sizes[0] + more[0]) | (sizes[1] + more[1])) > 255))) {
        runs.push_back(run);
        EACH(i, 2) run.start[i] = sizes[i] = Shorts{};
      }
      EACH(i, 2) sizes[i] += more[i], run.start[i] -= pair_sums(_mm256_set1_epi8(-128), (__m256i)x[i]);
    }
    runs.push_back(run);
  }

  template <int OUTPUTS, int HALVES>
  void multiply(const int8_t* w, int64_t inputs, Results* y) const {
    Integers totals[OUTPUTS][HALVES];
    EACH(j, OUTPUTS) EACH(i, HALVES) totals[j][i] = Integers{}, stay_in_memory(totals[j][i]);
    const Results* x = columns.get();
    for (const Run& run : runs) {
      Shorts sums[OUTPUTS][HALVES];
      EACH(j, OUTPUTS) EACH(i, HALVES) sums[j][i] = run.start[i];
      const Results* end = &columns[run.end];
      do {
        EACH(j, OUTPUTS) EACH(i, HALVES) {
          sums[j][i] += pair_sums((__m256i)_mm256_broadcast_ss((const float*)(w + j * inputs)), (__m256i)(*x)[i]);
          asm("" : "+x"(sums[j][i]));  // Or the compiler runs out of registers by multiplying first.
        }
        w += 4;
      } while (++x != end);
      EACH(j, OUTPUTS) EACH(i, HALVES) {
        totals[j][i] += (Integers)_mm256_madd_epi16((__m256i)sums[j][i], _mm256_set1_epi16(1));
        stay_in_memory(totals[j][i]);
      }
    }
    EACH(j, OUTPUTS) EACH(i, HALVES) y[j][i] = _mm256_cvtepi32_ps((__m256i)totals[j][i]) * scales[i];
  }

  static Shorts pair_sums(__m256i unsigned_bytes, __m256i signed_bytes) {
    return (Shorts)_mm256_maddubs_epi16(unsigned_bytes, signed_bytes);
  }

  // The registers are for the 16-bit sums.
  static void stay_in_memory(Integers& total) { asm("" : "+m"(total)); }
};

// A line of results for a tile's rows. Meanwhile it prefetches `lines` cache lines from `ahead`.
template <int HALVES, typename Tile>
static void multiply_line(const Tile& x, const typename Tile::Weight* w, int64_t inputs, const char*& ahead,
                          int64_t lines, const float* scales, float* const* y) {
  auto prefetch = [&] {
    for (int64_t i = 0; i <= lines / 3; i++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
  };
  Results results[LINE];
  prefetch(), x.template multiply<6, HALVES>(w, inputs, results);
  prefetch(), x.template multiply<5, HALVES>(w + 6 * inputs, inputs, results + 6);
  prefetch(), x.template multiply<5, HALVES>(w + 11 * inputs, inputs, results + 11);
  EACH(half, HALVES) {
    Floats parts[4][4];
    EACH(part, 4) {
      EACH(j, 4) parts[part][j] = results[4 * part + j][half] * (scales ? scales[4 * part + j] : 1.0f);
      transpose_halves(parts[part]);
    }
    EACH(i, 4) EACH(part, 4) {
      _mm_storeu_ps(y[8 * half + i] + 4 * part, _mm256_castps256_ps128(parts[part][i]));
      _mm_storeu_ps(y[8 * half + 4 + i] + 4 * part, _mm256_extractf128_ps(parts[part][i], 1));
    }
  }
}
