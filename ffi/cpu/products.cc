// Shares products with sparse matrices among threads.
#include "cpu/products.h"

#include <algorithm>

#include "core/analysis/lists.h"
#include "core/checks/extra_precision.h"
#include "cpu/memory.h"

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

// Whether neighbouring rows start far apart. The hardware cannot then guess what is read next.
template <class T>
bool is_scattered(const RowMatrix<T>& a, int64_t i) {
  if (a.start[i + 1] == a.start[i + 2]) return false;
  return std::abs(a.column[a.start[i + 1]] - a.column[a.start[i]]) > 64;
}

// Asks for the rows of B that row i of A names.
template <class T>
void prefetch_rows(const RowMatrix<T>& a, int64_t i, const RowMatrix<T>& b) {
  for (int64_t k = a.start[i]; k < a.start[i + 1]; ++k) {
    const int64_t first = b.start[a.column[k]];
    __builtin_prefetch(b.values + first), __builtin_prefetch(&b.column[0] + first);
  }
}

// Every row adds to B, so only the other two can be cut into pieces.
template <ProductPart kWanted, class T>
void multiply_in_pieces(const SparseProductJob& job, const Threads& threads) {
  const auto count = [&](int k) { return std::ssize(job.patterns[k].column); };
  const int workers = threads.worth_using(2.0 * job.members * (count(0) + count(1) + count(2)));
  const bool is_cut = kWanted != ProductPart::kRight && workers > 1 && job.members < 8 * workers;
  const int64_t pieces = is_cut ? 4 * workers : 1;
  Arena arena;
  int32_t* places = arena.take<int32_t>(workers * job.columns);
  threads.for_each(workers, job.members * pieces, [&](int worker, int64_t task) {
    const int64_t member = task / pieces, piece = task % pieces;
    const auto matrix = [&](int k) {
      return RowMatrix<T>(job.patterns[k], static_cast<T*>(job.values[k]) + member * count(k));
    };
    const RowMatrix<T> a = matrix(0), b = matrix(1), c = matrix(2);
    if (kWanted == ProductPart::kRight) std::fill_n(b.values, count(1), T{});
    int32_t* place = places + worker * job.columns;
    for (int64_t i = c.rows * piece / pieces, end = c.rows * (piece + 1) / pieces; i < end; ++i) {
      if (i + 2 < end && is_scattered(a, i)) prefetch_rows(a, i + 2, b);
      multiply_row<kWanted>(i, a, b, c, place);
    }
  });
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

void multiply_sparse(const SparseProductJob& job, const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    switch (job.wanted) {
      case ProductPart::kLeft:
        return multiply_in_pieces<ProductPart::kLeft, T>(job, threads);
      case ProductPart::kRight:
        return multiply_in_pieces<ProductPart::kRight, T>(job, threads);
      case ProductPart::kResult:
        return multiply_in_pieces<ProductPart::kResult, T>(job, threads);
    }
  });
}

}  // namespace jax_sla
