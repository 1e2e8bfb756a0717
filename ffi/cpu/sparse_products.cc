// Shares the product of two sparse matrices among threads.
#include <algorithm>

#include "cpu/memory.h"
#include "cpu/products.h"

namespace jax_sla {
namespace {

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
  T* dense_rows = arena.take<T>(workers * job.columns);
  if (kWanted == ProductPart::kResult) std::fill_n(dense_rows, workers * job.columns, T{});
  threads.for_each(workers, job.members * pieces, [&](int worker, int64_t task) {
    const int64_t member = task / pieces, piece = task % pieces;
    const auto matrix = [&](int k) {
      return RowMatrix<T>(job.patterns[k], static_cast<T*>(job.values[k]) + member * count(k));
    };
    const RowMatrix<T> a = matrix(0), b = matrix(1), c = matrix(2);
    if (kWanted == ProductPart::kRight) std::fill_n(b.values, count(1), T{});
    T* dense = dense_rows + worker * job.columns;
    for (int64_t i = c.rows * piece / pieces, end = c.rows * (piece + 1) / pieces; i < end; ++i) {
      if (i + 2 < end && is_scattered(a, i)) prefetch_rows(a, i + 2, b);
      multiply_row<kWanted>(i, a, b, c, dense);
    }
  });
}

}  // namespace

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
