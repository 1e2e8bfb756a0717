// Products with a sparse matrix in coordinate format, one system to a task.
#include "cpu/products.h"

#include <algorithm>

#include "core/analysis/lists.h"
#include "core/checks/extra_precision.h"

namespace jax_sla {
namespace {

// Replaces each number of y by a precise sum. Where that overflows, the plain one stands.
template <class T>
void sum_precisely(const ProductJob& job, const T* values, const T* x, T* y) {
  std::vector<PreciseSum<T>> sums(job.rows);
  for (size_t k = 0; k < job.row.size(); ++k) {
    PreciseSum<T>& sum = sums[job.row[k]];
    sum.subtract_product(T{} - values[k], x[job.column[k]]);
    sum = sum.normalised();  // or the errors of a million terms would themselves add up badly
  }
  for (int64_t i = 0; i < job.rows; ++i) {
    const T zero_if_finite = sums[i].high - sums[i].high;
    if (squared_modulus(zero_if_finite) == 0) y[i] = sums[i].high;
  }
}

}  // namespace

void check_indices(const ProductJob& job) {
  if (!all_below(job.row, job.rows) || !all_below(job.column, job.columns)) {
    throw std::invalid_argument("an index lies outside the matrix");
  }
}

void multiply(const ProductJob& job, const BatchLayout& layout, const void* values, const void* x,
              void* y, bool precise, const Threads& threads) {
  const int64_t count = std::ssize(job.row);
  const int32_t *row = job.row.data(), *column = job.column.data();
  const int workers = threads.worth_using(1.0 * count * layout.systems());
  with_dtype(job.dtype, [&]<class T>() {
    threads.for_each(workers, layout.systems(), [&](int, int64_t task) {
      const int64_t member = task / layout.columns();
      const int64_t system = layout.system(member, task % layout.columns());
      const T* a = static_cast<const T*>(values) + layout.matrix(member) * count;
      const T* in = static_cast<const T*>(x) + system * job.columns;
      T* out = static_cast<T*>(y) + system * job.rows;
      std::fill_n(out, job.rows, T{});
      for (int64_t k = 0; k < count; ++k) out[row[k]] = out[row[k]] + a[k] * in[column[k]];
      if (precise) sum_precisely(job, a, in, out);
    });
  });
}

void sample_outer(const ProductJob& job, int64_t systems, const void* y, const void* x,
                  void* values, const Threads& threads) {
  const int64_t count = std::ssize(job.row);
  const int32_t *row = job.row.data(), *column = job.column.data();
  with_dtype(job.dtype, [&]<class T>() {
    threads.for_each(threads.worth_using(1.0 * count * systems), systems, [&](int, int64_t system) {
      const T* left = static_cast<const T*>(y) + system * job.rows;
      const T* right = static_cast<const T*>(x) + system * job.columns;
      T* out = static_cast<T*>(values) + system * count;
      for (int64_t k = 0; k < count; ++k) out[k] = left[row[k]] * right[column[k]];
    });
  });
}

}  // namespace jax_sla
