// The products of a sparse matrix with dense vectors or columns, and their transposes.
#include "cpu/products.h"

#include <algorithm>
#include <numeric>

#include "core/tiles.h"
#include "cpu/instruction_sets.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/precise_rows.h"

namespace jax_sla {
namespace {

// The multiply-adds in one task. They take about a nanosecond each.
constexpr int64_t kTermsInTask = 1 << 14;

[[noreturn]] void refuse_index() {
  throw std::invalid_argument("an index lies outside the matrix");
}

// Calls visit(values, x, y, piece) for each piece of each system.
template <class T, class Visit>
void for_each_piece(const ProductJob& job, const BatchLayout& layout, int64_t entries,
                    int64_t pieces, const void* values, const void* x, void* y,
                    const Threads& threads, const Visit& visit) {
  const int workers = threads.worth_using(1.0 * entries * job.width * layout.systems());
  threads.for_each(workers, layout.systems() * pieces, [&](int, int64_t task) {
    const int64_t k = task / pieces, member = k / layout.columns();
    const int64_t first = layout.system(member, k % layout.columns()) * job.width;
    visit(static_cast<const T*>(values) + layout.matrix(member) * entries,
          static_cast<const T*>(x) + first * job.columns, static_cast<T*>(y) + first * job.rows,
          task % pieces);
  });
}

// One matrix, by rows. Its values are in the order of the rows unless `kHasSource`.
template <class T, bool kHasSource>
struct RowProduct {
  static constexpr int kLongRow = 16, kSideBySide = 4;

  const int32_t *start, *index, *source;
  const T *values, *x;
  T* y;

  T entry(int64_t k) const { return values[kHasSource ? source[k] : k]; }

  template <int kCount>
  JAX_SLA_INLINE void sum_row(int64_t i, int64_t width, int64_t first) const {
    T sums[kCount] = {};
    for (int64_t k = start[i], end = start[i + 1]; k < end; ++k) {
      const T a = entry(k), *from = x + index[k] * width + first;
      for (int c = 0; c < kCount; ++c) sums[c] = plus_product(sums[c], a, from[c]);
      if constexpr (kCount == 1) asm("");  // vectorising so short a loop only slows it
    }
    std::copy_n(sums, kCount, y + i * width + first);
  }

  // Four sums, so that each addition need not wait for the last.
  JAX_SLA_INLINE void sum_long_row(int64_t i) const {
    T sums[4] = {};
    int64_t k = start[i];
    for (const int64_t end = start[i + 1]; k + 4 <= end; k += 4) {
      prefetch_ahead(values + k), prefetch_ahead(index + k);
      for (int c = 0; c < 4; ++c) sums[c] = plus_product(sums[c], entry(k + c), x[index[k + c]]);
      asm("");
    }
    for (; k < start[i + 1]; ++k) sums[0] = plus_product(sums[0], entry(k), x[index[k]]);
    y[i] = (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }

  // Rows that repeat row i, side by side and with its indices. Returns how many it has summed.
  JAX_SLA_INLINE int64_t sum_repeats(int64_t i, int64_t count) const {
    const int64_t length = start[i + 1] - start[i], whole = count - count % kSideBySide;
    const int32_t* at = index + start[i];
    for (int64_t r = 0, k = start[i]; r < whole; r += kSideBySide, k += kSideBySide * length) {
      T sums[kSideBySide] = {};
      if (length > 0) prefetch_ahead(x + at[0] + r), prefetch_ahead(x + at[length - 1] + r);
      prefetch_ahead(y + i + r);
      for (int64_t j = 0; j < length; ++j) {
        prefetch_ahead(values + k + kSideBySide * j);
        for (int c = 0; c < kSideBySide; ++c) {
          sums[c] = plus_product(sums[c], entry(k + c * length + j), x[at[j] + r + c]);
        }
        asm("");
      }
      std::copy_n(sums, kSideBySide, y + i + r);
    }
    return whole;
  }

  void of_vector(int64_t first, int64_t end, std::span<const int32_t> repeats) const {
    for (int64_t i = first; i < end;) {
      if (start[i + 1] - start[i] >= kLongRow) {
        sum_long_row(i++);
      } else if (!repeats.empty() && repeats[i] + 1 >= kSideBySide && i + kSideBySide <= end) {
        i += sum_repeats(i, std::min<int64_t>(repeats[i] + 1, end - i));
      } else {
        prefetch_ahead(values + start[i]), prefetch_ahead(index + start[i]);
        sum_row<1>(i++, 1, 0);
      }
    }
  }

  // The sums of a strip of columns stay in registers.
  void of_columns(int64_t first, int64_t end, int64_t width) const {
    constexpr int kStrip = 128 / sizeof(T), kShort = 4, kRowsAhead = 8;
    for (int64_t i = first; i < end; ++i) {
      // In a mesh's order, a row's last column is mostly new to the cache.
      if (const int64_t ahead = i + kRowsAhead; ahead < end && start[ahead] > start[i]) {
        const T* fresh = x + index[start[ahead] - 1] * width;
        for (int64_t c = 0; c < width; c += 64 / sizeof(T)) __builtin_prefetch(fresh + c);
      }
      int64_t c = 0;
      for (; c + kStrip <= width; c += kStrip) sum_row<kStrip>(i, width, c);
      if (c + kStrip / 2 <= width) sum_row<kStrip / 2>(i, width, c), c += kStrip / 2;
      for (; c < width; c += kShort) {
        with_constant<kShort>(width - c, [&](auto count) { sum_row<count>(i, width, c); });
      }
    }
  }
};

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  constexpr int kSums = 4;
  T sums[kSums] = {};
  int64_t c = 0;
  for (; c + kSums <= count; c += kSums) {
    for (int k = 0; k < kSums; ++k) sums[k] = plus_product(sums[k], a[c + k], b[c + k]);
  }
  for (; c < count; ++c) sums[0] = plus_product(sums[0], a[c], b[c]);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

}  // namespace

void multiply(const ProductJob& job, const Coordinates& entries, const BatchLayout& layout,
              const void* values, const void* x, void* y, bool precise, const Threads& threads) {
  if (!all_below(entries.row, job.rows) || !all_below(entries.column, job.columns)) refuse_index();
  if (job.width != 1) throw std::invalid_argument("a product with columns needs compressed rows");
  const int64_t count = std::ssize(entries.row);
  const int32_t *row = entries.row.data(), *column = entries.column.data();
  with_dtype(job.dtype, [&]<class T>() {
    const auto run = [&](const T* a, const T* in, T* out, int64_t) {
      std::fill_n(out, job.rows, T{});
      for (int64_t k = 0; k < count; ++k) out[row[k]] = out[row[k]] + a[k] * in[column[k]];
      if (!precise) return;
      std::vector<PreciseSum<T>> sums(job.rows);
      for (int64_t k = 0; k < count; ++k) add_precisely(sums[row[k]], a[k], in[column[k]]);
      for (int64_t i = 0; i < job.rows; ++i) out[i] = precise_if_finite(sums[i], out[i]);
    };
    for_each_piece<T>(job, layout, count, 1, values, x, y, threads, run);
  });
}

void multiply(const ProductJob& job, const Lines<TableView>& rows, const BatchLayout& layout,
              const void* values, const void* x, void* y, bool precise, const Threads& threads) {
  const int64_t count = std::ssize(rows.index), row_bytes = job.width * number_bytes(job.dtype);
  const int64_t pages = job.rows * row_bytes / kLargePage;
  const bool by_pages = pages >= 4 * threads.worth_using(1.0 * count * job.width);
  const int64_t pieces = by_pages ? pages + 1 : 1 + count * job.width / kTermsInTask;
  // A piece of a large result is one large page, since two threads that fault on the same page
  // would each clear it. Other pieces have about equally many entries.
  const auto first_row = [&](int64_t piece, const void* out) -> int64_t {
    if (piece == 0 || piece == pieces) return piece ? job.rows : 0;
    if (by_pages) {
      const int64_t bytes = piece * kLargePage - reinterpret_cast<uintptr_t>(out) % kLargePage;
      return (bytes + row_bytes - 1) / row_bytes;
    }
    const auto starts = rows.start.first(job.rows);  // padding may follow the last row
    return std::ranges::lower_bound(starts, count * piece / pieces) - starts.begin();
  };
  const LaneKernels& kernels = *usable_kernels().back();
  with_dtype(job.dtype, [&]<class T>() {
    const auto run = [&](const T* a, const T* in, T* out, int64_t piece) {
      const int64_t first = first_row(piece, out), end = first_row(piece + 1, out);
      const auto by = [&]<bool kHasSource>() {
        const RowProduct<T, kHasSource> product{
            rows.start.data(), rows.index.data(), rows.source.data(), a, in, out};
        job.width == 1 ? product.of_vector(first, end, job.repeats)
                       : product.of_columns(first, end, job.width);
      };
      rows.source.empty() ? by.template operator()<false>() : by.template operator()<true>();
      if (precise) kernels.refine_rows({job.dtype, rows, job.width, first, end, a, in, out});
    };
    for_each_piece<T>(job, layout, count, pieces, values, x, y, threads, run);
  });
}

void sample_outer(const ProductJob& job, const Coordinates& entries, int64_t systems, const void* y,
                  const void* x, void* values, const Threads& threads) {
  const int64_t count = std::ssize(entries.row), width = job.width;
  const int64_t pieces = 1 + count * width / kTermsInTask;
  const int32_t *row = entries.row.data(), *column = entries.column.data();
  with_dtype(job.dtype, [&]<class T>() {
    const int workers = threads.worth_using(1.0 * count * width * systems);
    threads.for_each(workers, systems * pieces, [&](int, int64_t task) {
      const int64_t system = task / pieces, piece = task % pieces;
      const int64_t first = count * piece / pieces, end = count * (piece + 1) / pieces;
      const T* left = static_cast<const T*>(y) + system * job.rows * width;
      const T* right = static_cast<const T*>(x) + system * job.columns * width;
      T* out = static_cast<T*>(values) + system * count;
      const auto fill = [=, rows = job.rows, columns = job.columns](const auto& entry) {
        for (int64_t k = first; k < end; ++k) {
          const uint32_t i = row[k], j = column[k];
          if (i >= rows || j >= columns) refuse_index();
          out[k] = entry(i, j);
        }
      };
      if (width == 1) return fill([=](int64_t i, int64_t j) { return left[i] * right[j]; });
      fill([=](int64_t i, int64_t j) { return dot(left + i * width, right + j * width, width); });
    });
  });
}

void sum_products(DType dtype, std::span<const void* const> factors, int64_t systems,
                  int64_t length, void* sums, const Threads& threads) {
  constexpr int64_t kPiece = 1 << 13, kStrip = 64;
  const int64_t pairs = std::ssize(factors) / 2, pieces = (length + kPiece - 1) / kPiece;
  with_dtype(dtype, [&]<class T>() {
    std::vector<T> shares(systems * pairs * pieces);
    const int workers = threads.worth_using(0.25 * systems * pairs * length);
    threads.for_each(workers, systems * pieces, [&](int, int64_t task) {
      const int64_t system = task / pieces, piece = task % pieces;
      const int64_t first = piece * kPiece, end = std::min(first + kPiece, length);
      for (int64_t i = first; i < end; i += kStrip) {
        for (int64_t k = 0; k < pairs; ++k) {
          const T* a = static_cast<const T*>(factors[2 * k]) + system * length + i;
          const T* b = static_cast<const T*>(factors[2 * k + 1]) + system * length + i;
          for (int c = 0; c < kStrip; c += 64 / sizeof(T))
            prefetch_ahead(a + c), prefetch_ahead(b + c);
          T& share = shares[(system * pairs + k) * pieces + piece];
          share = share + dot(a, b, std::min(kStrip, end - i));
        }
      }
    });
    for (int64_t k = 0; k < systems * pairs; ++k) {
      const T* own = shares.data() + k * pieces;
      static_cast<T*>(sums)[k] = std::accumulate(own, own + pieces, T{});
    }
  });
}

}  // namespace jax_sla
