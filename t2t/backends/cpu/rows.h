// Kernels that reduce each row of a matrix.
#include "vectors.h"

// The log of the sum of e^x, given the largest x.
static float log_total(const float* x, int64_t columns, float largest) {
  Widest sums = {}, next;
  int64_t i = 0;
  for (; i + WIDEST <= columns; i += WIDEST) memcpy(&next, x + i, sizeof next), sums += exponential(next - largest);
  next = Widest{} - INFINITY, memcpy(&next, x + i, (columns - i) * sizeof(float));
  sums += exponential(next - largest);
  return largest + std::log(std::accumulate((float*)&sums, (float*)&sums + WIDEST, 0.0f));
}

// The largest of at least 8 numbers. It calls consider(i) at least wherever x[i] exceeds `least`.
template <typename Consider>
static float scan(const float* x, int64_t columns, const float& least, const Consider& consider) {
  Floats most = load(x + columns - 8);
  int64_t i = 0;
  for (; i + 32 <= columns; i += 32) {
    const Floats block = _mm256_max_ps(_mm256_max_ps(load(x + i), load(x + i + 8)),
                                       _mm256_max_ps(load(x + i + 16), load(x + i + 24)));
    most = _mm256_max_ps(most, block);
    if (_mm256_movemask_ps((Floats)(block > least)))
      for (int64_t j = i; j < i + 32; j++) consider(j);
  }
  for (; i < columns; i++) consider(i), most[0] = std::max(most[0], x[i]);
  return largest_of(most);
}

// The log of the sum of e^x over each row of x [rows columns].
KERNEL(log_sum_exp_of_rows) {
  const int64_t columns = call.size(0, 1);
  call.share(call.size(0, 0), [=](int64_t row) {
    const float* x = call.array(0) + row * columns;
    call.result()[row] = log_total(x, columns, scan(x, columns, INFINITY, [](int64_t) {}));
  });
}

// From logits and banned [rows columns], and needed and only [rows], the result [rows 2 k] has each
// row's k likeliest tokens that are allowed: their log-probabilities, and then their ids as floats.
KERNEL(likeliest) {
  const int64_t columns = call.size(0, 1), k = call.result_size(2);
  call.share(call.size(0, 0), [=](int64_t row) {
    const float* x = call.array(0) + row * columns;
    const bool* banned = call.array<bool>(1) + row * columns;
    float *best = call.result() + row * 2 * k, *ids = best + k;
    std::fill_n(std::fill_n(best, k, -INFINITY), k, 0);
    if (!call.array<bool>(2)[row]) return;
    auto consider = [=, only = call.array<int32_t>(3)[row]](int64_t id) {
      if (!(x[id] > best[k - 1]) || banned[id] || (only >= 0 && id != only)) return;
      int64_t place = k - 1;
      for (; place && x[id] > best[place - 1]; place--) best[place] = best[place - 1], ids[place] = ids[place - 1];
      best[place] = x[id], ids[place] = id;
    };
    const float total = log_total(x, columns, scan(x, columns, best[k - 1], consider));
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
