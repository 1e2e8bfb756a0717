#include "cpu/products.h"

#include <algorithm>

#include "core/analysis/lists.h"

namespace jax_sla {

void check_indices(const ProductJob& job) {
  if (!all_below(job.row, job.rows) || !all_below(job.column, job.columns)) {
    throw std::invalid_argument("an index lies outside the matrix");
  }
}

void multiply(const ProductJob& job, const BatchLayout& layout, const void* values, const void* x,
              void* y, const Threads& threads) {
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
