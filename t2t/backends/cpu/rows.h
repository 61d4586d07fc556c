// Kernels that reduce each row of a matrix.
#include "vectors.h"

// The log of the sum of e^x, over any number of columns from 8.
static float log_total(const float* x, int64_t columns) {
  const int64_t vectorized = columns / 8 * 8;
  float rest[8];
  std::fill(std::copy(x + vectorized, x + columns, rest + 1), rest + 8, -INFINITY);
  rest[0] = log_sum_exp(x, vectorized);
  return log_sum_exp(rest, 8);
}

// The log of the sum of e^x over each row of x [rows columns].
KERNEL(log_sum_exp_of_rows) {
  const int64_t columns = call.size(0, 1);
  call.share(call.size(0, 0), [=](int64_t row) { call.result()[row] = log_total(call.array(0) + row * columns, columns); });
}

// From logits [rows columns], banned [rows columns] and needed [rows], the result [rows 2 k] has each
// row's k likeliest tokens that are not banned: their log-probabilities, and then their ids as floats.
KERNEL(likeliest) {
  const int64_t columns = call.size(0, 1), k = call.result_size(2);
  call.share(call.size(0, 0), [=](int64_t row) {
    const float* x = call.array(0) + row * columns;
    const bool* banned = call.array<bool>(1) + row * columns;
    float *best = call.result() + row * 2 * k, *ids = best + k;
    std::fill_n(std::fill_n(best, k, -INFINITY), k, 0);
    if (!call.array<bool>(2)[row]) return;
    auto consider = [=](int64_t id) {
      if (banned[id] || !(x[id] > best[k - 1])) return;
      int64_t place = k - 1;
      for (; place && x[id] > best[place - 1]; place--) best[place] = best[place - 1], ids[place] = ids[place - 1];
      best[place] = x[id], ids[place] = id;
    };
    int64_t id = 0;
    for (; id + 8 <= columns; id += 8)
      for (int bits = _mm256_movemask_ps((Floats)(load(x + id) > best[k - 1])); bits; bits &= bits - 1)
        consider(id + __builtin_ctz(bits));
    for (; id < columns; id++) consider(id);
    const float total = log_total(x, columns);
    for (int64_t place = 0; place < k; place++) best[place] -= total;
  });
}

// Scale each row of x [rows columns] to a mean square of 1. The other arguments are epsilon, and
// whether to subtract the mean first.
KERNEL(normalize) {
  const int64_t columns = call.size(0, 1);
  auto mean = [=](Floats sums) { return total(sums) / columns; };
  for (int64_t row = 0; row < call.size(0, 0); row++) {
    const float* x = call.array(0) + row * columns;
    Floats sums = {}, squares = {};
    for (int64_t i = 0; i < columns; i += 8) sums += load(x + i);
    const float center = *call.array<bool>(2) ? mean(sums) : 0;
    for (int64_t i = 0; i < columns; i += 8)
      squares += (load(x + i) - center) * (load(x + i) - center);
    const float factor = 1 / std::sqrt(mean(squares) + *call.array(1));
    float* y = call.result() + row * columns;
    for (int64_t i = 0; i < columns; i++) y[i] = (x[i] - center) * factor;
  }
}
