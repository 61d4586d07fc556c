// Kernels that reduce each row of a matrix.
#include "vectors.h"

// The log of the sum of e^x over each row of x [rows columns].
KERNEL(log_sum_exp_of_rows) {
  const int64_t columns = call.size(0, 1), vectorized = columns / 8 * 8;
  call.share(call.size(0, 0), [=](int64_t row) {
    const float* x = call.array(0) + row * columns;
    float rest[8];
    std::fill(std::copy(x + vectorized, x + columns, rest + 1), rest + 8, -INFINITY);
    rest[0] = log_sum_exp(x, vectorized);
    call.result()[row] = log_sum_exp(rest, 8);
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
