// Kernels that reduce each row of a matrix.
#include "vectors.h"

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
