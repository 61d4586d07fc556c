// Matrix products that read the weights as they are stored, and skip the rows that are not needed.
//
// The arguments are x [rows inputs], w [outputs inputs] and needed [rows], and for int8 weights the
// scales of their outputs. A row that is not needed gets zeros.
#pragma once
#ifdef __AVX512BW__
#include "tiles_avx512.h"
#else
#include "tiles_avx2.h"
#endif

constexpr int64_t FEW_ROWS = 4;

// Of four outputs at once, for a step's few rows, which are limited by reading the weights.
template <int ROWS, typename Number>
static auto dot_products(const Number* const (&x)[ROWS], const Number* const (&w)[4], int64_t inputs,
                         const char*& ahead, int64_t stride) {
  using Vector = decltype(load(x[0]));
  Vector sums[ROWS][4] = {};
  for (int64_t k = 0; k < inputs; k += sizeof(Vector) / sizeof(Number)) {
    __builtin_prefetch(ahead += stride);
    EACH(j, 4) EACH(i, ROWS) sums[i][j] = add_products(sums[i][j], load(x[i] + k), load(w[j] + k));
  }
  std::array<decltype(totals(Vector{}, Vector{}, Vector{}, Vector{})), ROWS> results;
  EACH(i, ROWS) results[i] = totals(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
  return results;
}

// One row of x, ready for `dot_products` with weights of that type.
template <typename Weight>
struct Row;

template <>
struct Row<float> {
  const float* values;
  Row(const float* x, int64_t) : values(x) {}
  const float* data() const { return values; }
  __m128 finish(__m128 sums) const { return sums; }
};

template <>
struct Row<int8_t> {
  std::vector<int8_t> values;
  float scale;
  int32_t excess;  // What the 128 that is added to each weight adds to a sum.
  Row(const float* x, int64_t inputs)
      : values(inputs),
        scale(round_row(x, inputs, values.data())),
        excess(128 * std::accumulate(values.begin(), values.end(), 0)) {}
  const int8_t* data() const { return values.data(); }
  __m128 finish(__m128i sums) const { return _mm_cvtepi32_ps(_mm_sub_epi32(sums, _mm_set1_epi32(excess))) * scale; }
};

// Share the outputs among the threads in blocks. The last block takes what is left over.
template <typename Task>
static void for_blocks(Call call, int64_t bands, const Task& task) {
  const int64_t outputs = call.size(1, 0), size = 8 * LINE, blocks = std::max<int64_t>(1, outputs / size);
  call.share(blocks * bands, [&](int64_t number) {
    const int64_t block = number % blocks;
    task(number / blocks, block * size, block + 1 == blocks ? outputs : (block + 1) * size);
  });
}

template <typename Weight>
static void multiply_few(Call call, const std::vector<int64_t>& needed, const float* scales) {
  const int64_t inputs = call.size(0, 1), outputs = call.size(1, 0), count = needed.size();
  std::vector<Row<Weight>> x;
  for (int64_t row : needed) x.emplace_back(call.array(0) + row * inputs, inputs);
  for_blocks(call, 1, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t next = begin; next < end; next += 4) {
      const int64_t output = std::min(next, end - 4);  // At an edge, tiles overlap.
      const Weight* w = call.array<Weight>(1) + output * inputs;
      const char* ahead = (const char*)(w + 4 * inputs);
      for (int64_t first = 0; first < count; first += 2) {
        const int64_t pair[2] = {first, std::min(first + 1, count - 1)};
        const auto sums = dot_products<2, Weight>({x[pair[0]].data(), x[pair[1]].data()},
                                                  {w, w + inputs, w + 2 * inputs, w + 3 * inputs}, inputs,
                                                  ahead, 128 / ((count + 1) / 2));
        EACH(i, 2) {
          const __m128 y = x[pair[i]].finish(sums[i]);
          _mm_storeu_ps(call.result() + needed[pair[i]] * outputs + output,
                        scales ? y * _mm_loadu_ps(scales + output) : y);
        }
      }
    }
  });
}

template <typename Tile>
static void multiply(Call call, const float* scales) {
  using Weight = typename Tile::Weight;
  const int64_t inputs = call.size(0, 1), outputs = call.size(1, 0);
  std::vector<int64_t> needed;
  for (int64_t row = 0; row < call.size(0, 0); row++)
    if (call.array<bool>(2)[row]) needed.push_back(row);
    else std::fill_n(call.result() + row * outputs, outputs, 0);
  const int64_t count = needed.size(), band = 8;
  if (count <= FEW_ROWS || outputs < LINE) return multiply_few<Weight>(call, needed, scales);

  auto row_at = [&](int64_t place) { return needed[std::min(place, count - 1)]; };  // The last row fills its tile.
  std::vector<Tile> tiles((count + LANES - 1) / LANES);
  std::vector<float*> result_rows(tiles.size() * LANES);
  call.share(tiles.size(), [&](int64_t number) {
    const float* rows[LANES];
    for (int i = 0; i < LANES; i++) {
      rows[i] = call.array(0) + row_at(number * LANES + i) * inputs;
      result_rows[number * LANES + i] = call.result() + row_at(number * LANES + i) * outputs;
    }
    tiles[number] = Tile(rows, inputs);
  });
  for_blocks(call, (tiles.size() + band - 1) / band, [&](int64_t number, int64_t begin, int64_t end) {
    const int64_t first = number * band, last = std::min<int64_t>(tiles.size(), first + band);
    const int64_t lines = LINE * inputs * sizeof(Weight) / 64 / (last - first);
    std::vector<Weight> buffer;
    for (int64_t next = begin; next < end; next += LINE) {
      const int64_t output = std::min(next, end - LINE);
      const Weight* stored = call.array<Weight>(1) + output * inputs;
      const Weight* w = weights_operand(stored, LINE * inputs, buffer);
      const char* ahead = (const char*)(stored + LINE * inputs);
      for (int64_t tile = first; tile < last; tile++) {
        float* y[LANES];
        for (int i = 0; i < LANES; i++) y[i] = result_rows[tile * LANES + i] + output;
        for (float* place : y) __builtin_prefetch(place + LINE - 1);
        auto line = count - tile * LANES > LANES / 2 ? multiply_line<2, Tile> : multiply_line<1, Tile>;
        line(tiles[tile], w, inputs, ahead, lines, scales ? scales + output : nullptr, y);
      }
    }
  });
}

KERNEL(float_product) { multiply<FloatTile>(call, nullptr); }
KERNEL(int8_product) { multiply<Int8Tile>(call, call.array(3)); }
