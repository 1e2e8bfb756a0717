// One panel's step in each sweep of a triangular solve, for both layouts of a sparse factor.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/supernodal_factor.h"
#include "cpu/direct/blas/square.h"
#include "cpu/direct/single/quads.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A sweep reads a factor as one stream, but four lines at a time and in one direction backwards,
// which misleads the processor. This asks for `count` numbers, well past `skipped` more of them.
template <int kDirection, class T>
JAX_SLA_INLINE void prefetch_along(const T* from, int64_t count, int64_t skipped = 0) {
  constexpr int64_t kLeadBytes = 3072;
  const auto first =
      reinterpret_cast<uintptr_t>(from) + kDirection * (kLeadBytes + skipped * sizeof(T));
  for (int64_t byte = 0; byte < smaller<int64_t>(count * sizeof(T), kLeadBytes); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + byte));
  }
}

// The rows of a panel below its square. Each has `width` entries, and belongs to x[index[i]].
template <class T>
struct Rectangle {
  const T* entries;
  const int32_t* index;
  int64_t width, height;

  // x[index] -= R own
  template <class V>
  JAX_SLA_INLINE void forward(const V* own, V* x) const {
    by_width<V>([&](auto stride) { forward(stride, own, x); },
                [&](auto count) {
                  V known[count];
                  std::copy_n(own, count, known);
                  for (int64_t i = 0; i < height; ++i) {
                    V sum = x[index[i]];
                    for (int k = 0; k < count; ++k)
                      sum = minus_product(sum, known[k], entries[i * count + k]);
                    x[index[i]] = sum;
                  }
                });
  }

  // own -= R^T x[index]
  template <class V>
  JAX_SLA_INLINE void backward(const V* x, V* own) const {
    by_width<V>([&](auto stride) { backward(stride, x, own); },
                [&](auto count) {
                  V sums[count] = {};
                  for (int64_t i = height - 1; i >= 0; --i) {
                    for (int k = 0; k < count; ++k) {
                      sums[k] = minus_product(sums[k], x[index[i]], entries[i * count + k]);
                    }
                  }
                  for (int k = 0; k < count; ++k) own[k] = own[k] + sums[k];
                });
  }

  // Calls wide(stride) with the longest stride that fits a row, or else narrow(constant width).
  template <class V, class Strided, class Narrow>
  JAX_SLA_INLINE void by_width(const Strided& wide, const Narrow& narrow) const {
    if (width < kShortStep<V>) return with_constant<std::max(kShortStep<V> - 1, 1)>(width, narrow);
    width < kLongStep<V> ? wide(Stride<V, kShortStep<V>>{}) : wide(Stride<V, kLongStep<V>>{});
  }

  // Past the last row, that one is repeated.
  JAX_SLA_INLINE FourLines<T> rows_from(int64_t i) const {
    const auto row = [&](int64_t k) { return entries + smaller(k, height - 1) * width; };
    return {entries + i * width, row(i + 1), row(i + 2), row(i + 3)};
  }

  // The step at place k of four rows asks for its share of the rows that follow, or precede, them.
  template <int kDirection, int kLength>
  JAX_SLA_INLINE void prefetch(const T* rows, int64_t k) const {
    prefetch_along<kDirection>(rows + 4 * k, 4 * kLength, 4 * width);
  }

  // The last chunk of a row overlaps the one before, so no load leaves the row.
  template <class V, int kLength>
  [[gnu::noinline]] void forward(Stride<V, kLength> stride, const V* own, V* x) const {
    const Rectangle self = *this;
    const int64_t last = width - kLength, whole = (width - 1) / kLength * kLength;
    const auto tail = stride.without_first(whole - last, stride.load(own + last));
    for (int64_t i = 0; i < self.height; i += 4) {
      const FourLines<T> lines = self.rows_from(i);
      typename Stride<V, kLength>::Chunk sums[4] = {};
      for (int64_t k = 0; k < whole; k += kLength) {
        self.prefetch<1, kLength>(lines[0], k);
        stride.subtract_dots(lines, k, stride.load(own + k), sums);
      }
      self.prefetch<1, kLength>(lines[0], last);
      stride.subtract_dots(lines, last, tail, sums);
      const auto totals = stride.totals(sums);
#pragma GCC unroll 4
      for (int r = 0; r < 4; ++r) {
        if (i + r < self.height) x[self.index[i + r]] = x[self.index[i + r]] + totals[r];
      }
    }
  }

  template <class V, int kLength>
  [[gnu::noinline]] void backward(Stride<V, kLength> stride, const V* x, V* own) const {
    const Rectangle self = *this;
    const int64_t last = width - kLength, whole = (width - 1) / kLength * kLength;
    typename Stride<V, kLength>::Chunk tail{};
    for (int64_t i = (self.height - 1) & -4; i >= 0; i -= 4) {
      const FourLines<T> lines = self.rows_from(i);
      V known[4];
#pragma GCC unroll 4
      for (int r = 0; r < 4; ++r) known[r] = i + r < self.height ? x[self.index[i + r]] : V{};
      for (int64_t k = 0; k < whole; k += kLength) {
        self.prefetch<-1, kLength>(lines[0], k);
        stride.store(own + k, stride.load(own + k) + stride.combination(lines, k, known));
      }
      self.prefetch<-1, kLength>(lines[0], last);
      tail = tail + stride.combination(lines, last, known);
    }
    stride.store(own + last, stride.load(own + last) + stride.without_first(whole - last, tail));
  }
};

// Which entries of its line a triangle has: those before the diagonal, or those after it.
enum class Side { kBefore, kAfter };

// Solves with a triangle whose rows, or else columns, lie at `line(i)`. `finish(i, sum)` gives x_i
// from what the other terms have left of it.
template <bool kByRows, Side kSide, class V, class Line, class Finish>
JAX_SLA_INLINE void substitute_in_fours(int64_t n, const Line& line, V* x, const Finish& finish) {
  constexpr bool kBefore = kSide == Side::kBefore, kForward = kByRows == kBefore;
  constexpr int kLong = kLongStep<V>, kShort = kShortStep<V>;
  const Stride<V, kLong> wide;
  const Stride<V, kShort> narrow;
  for (int64_t turn = 0; turn < n; turn += 4) {
    // The entries beside a block of four are `done` in number, which is a multiple of four.
    const int64_t done = kByRows ? turn : ((n - 1) & -4) - turn,
                  count = smaller<int64_t>(4, n - done);
    const int64_t begin = kBefore ? 0 : n - done, end = begin + done;
    const int64_t first = kBefore ? done : begin - count;
    const auto at = [&](int r) {
      const int64_t k = smaller<int64_t>(r, count - 1);
      return first + (kForward ? k : count - 1 - k);
    };
    const std::array lines{line(at(0)), line(at(1)), line(at(2)), line(at(3))};
    std::array<V, 4> own{};
    int64_t k = begin;
    if constexpr (kByRows) {
      if (done >= kLong) {
        typename Stride<V, kLong>::Chunk sums[4] = {};
        for (; k + kLong <= end; k += kLong) wide.subtract_dots(lines, k, wide.load(x + k), sums);
        own = wide.totals(sums);
      }
      if (kLong > kShort && k < end) {
        typename Stride<V, kShort>::Chunk sums[4] = {};
        for (; k < end; k += kShort) narrow.subtract_dots(lines, k, narrow.load(x + k), sums);
        const auto rest = narrow.totals(sums);
        for (int r = 0; r < 4; ++r) own[r] = own[r] + rest[r];
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < 4; ++r) {
      if (r >= count) break;
      V sum = kByRows ? x[at(r)] + own[r] : x[at(r)];
      for (int q = 0; q < r; ++q) {
        sum = minus_product(sum, own[q], kByRows ? lines[r][at(q)] : lines[q][at(r)]);
      }
      x[at(r)] = own[r] = finish(at(r), sum);
    }
    if constexpr (!kByRows) {
      for (; k + kLong <= end; k += kLong) {
        wide.store(x + k, wide.load(x + k) + wide.combination(lines, k, own.data()));
      }
      for (; kLong > kShort && k < end; k += kShort) {
        narrow.store(x + k, narrow.load(x + k) + narrow.combination(lines, k, own.data()));
      }
    }
  }
}

// The same for a small triangle.
template <bool kByRows, Side kSide, int kOrder, class V, class Line, class Finish>
JAX_SLA_INLINE void substitute_in_registers(const Line& line, V* x, const Finish& finish) {
  const auto at = [](int step) {
    return kByRows == (kSide == Side::kBefore) ? step : kOrder - 1 - step;
  };
  V known[kOrder];
#pragma GCC unroll 8
  for (int step = 0; step < kOrder; ++step) {
    const int i = at(step);
    V sum = x[i];
#pragma GCC unroll 8
    for (int earlier = 0; earlier < step; ++earlier) {
      const int k = at(earlier);
      sum = minus_product(sum, known[k], kByRows ? line(i)[k] : line(k)[i]);
    }
    x[i] = known[i] = finish(i, sum);
  }
}

// The steps for the layout of `SupernodalFactor`.
template <class T, class V>
class SupernodalSteps {
 public:
  SupernodalSteps(const Plan& plan, Structure structure, const T* numbers, bool transpose)
      : plan_(plan), conjugates_(kIsComplex<T> && is_self_adjoint(structure)) {
    const FactorParts parts(plan, structure, numbers);
    first_ = transpose ? parts.upper : parts.lower, second_ = transpose ? parts.lower : parts.upper;
  }

  [[gnu::noinline, gnu::flatten]] void forward(int64_t first, int64_t end, V* x) const {
    const T* triangle = first_;
    for (int64_t p = first; p < end; ++p) {
      by_width(
          p,
          [&](const PanelShape& panel) {
            forward_step(panel, triangle, std::array{x}, kUnadjusted);
          },
          [&](const auto& panel) { forward_wide(panel, x); });
    }
  }

  [[gnu::noinline, gnu::flatten]] void backward(int64_t first, int64_t end, V* x) const {
    const T* triangle = second_;
    if (conjugates_) {
      const int64_t begin = plan_.panels[first].first_column;
      conjugate_if<V>(true, {x + begin, plan_.panels[end].first_column - begin, 1, 1, 1});
    }
    for (int64_t p = end - 1; p >= first; --p) {
      by_width(
          p,
          [&](const PanelShape& panel)
              JAX_SLA_INLINED { backward_step(panel, triangle, std::array{x}); },
          [&](const auto& panel) { backward_wide(panel, x); });
    }
  }

 private:
  // Most panels are narrow, and a constant width removes their inner loops.
  template <class Narrow, class AnyWidth>
  JAX_SLA_INLINE void by_width(int64_t index, const Narrow& narrow, const AnyWidth& wide) const {
    PanelShape panel(plan_, index);
    if constexpr (!kIsComplex<V>) {
      if (panel.width == 1) return panel.width = 1, narrow(panel);
    }
    if constexpr (kIsOneReal<V>) {
      if (panel.width == 2) return panel.width = 2, narrow(panel);
      if (panel.width == 3) return panel.width = 3, narrow(panel);
      wide(panel);
    } else {
      narrow(panel);
    }
  }

  static Rectangle<T> below(const PanelShape& panel, const T* block) {
    return {block + panel_row_offset(panel.width, panel.width), panel.rows, panel.width,
            panel.height};
  }

  [[gnu::noinline]] void forward_wide(const PanelShape panel, V* x) const {
    const T* block = first_ + panel.first_value;
    const auto row = [=](int64_t i) { return block + i * (i + 1) / 2; };
    V* own = x + panel.first_column;
    substitute_in_fours<true, Side::kBefore>(panel.width, row, own,
                                             [=](int64_t i, V sum) { return sum * row(i)[i]; });
    below(panel, block).forward(own, x);
  }

  [[gnu::noinline]] void backward_wide(const PanelShape panel, V* x) const {
    const T* block = second_ + panel.first_value;
    const auto row = [=](int64_t i) { return block + i * (i + 1) / 2; };
    V* own = x + panel.first_column;
    V sums[kMaxPanelWidth] = {};
    below(panel, block).backward(x, sums);
    substitute_in_fours<false, Side::kBefore>(panel.width, row, sums, [=](int64_t i, V sum) {
      return own[i] = own[i] + sum * row(i)[i];
    });
  }

  const Plan& plan_;
  const T *first_, *second_;  // the triangle of each sweep
  bool conjugates_;
};

// The steps for the layout of `BlockedPanel`.
template <class T, class V>
class BlockedSteps {
 public:
  // With `probe`, the forward steps add each of its numbers with the sign that makes x larger.
  BlockedSteps(const Plan& plan, Structure structure, const T* numbers, bool transpose,
               V* probe = nullptr)
      : plan_(plan),
        structure_(structure),
        numbers_(const_cast<T*>(numbers)),
        transpose_(transpose && structure == Structure::kGeneral),
        probe_(probe) {}

  [[gnu::noinline]] void forward(int64_t first, int64_t end, V* x) const {
    for (int64_t p = first; p < end; ++p) {
      const BlockedPanel<T> panel(plan_, structure_, numbers_, p);
      V* own = x + panel.first_column;
      prefetch_along<1>(panel.lower, panel.width * panel.width);
      for (int64_t j = 0; probe_ && j < panel.width; ++j) {
        own[j] = push_further(probe_[panel.first_column + j], own[j]);
      }
      if (transpose_) {
        substitute<true, Side::kBefore>(panel, own, true);
      } else {
        exchange(panel, own, false);
        substitute<false, Side::kAfter>(panel, own, is_cholesky());
      }
      below(panel, transpose_).forward(own, x);
    }
  }

  [[gnu::noinline]] void backward(int64_t first, int64_t end, V* x) const {
    for (int64_t p = end - 1; p >= first; --p) {
      const BlockedPanel<T> panel(plan_, structure_, numbers_, p);
      V* own = x + panel.first_column;
      Square<T>(panel, structure_).divide(own);
      conjugate_if<V>(is_self_adjoint(structure_), {own, panel.width, 1, 1, 1});
      below(panel, !transpose_).backward(x, own);
      prefetch_along<-1>(panel.lower, panel.width * panel.width);
      if (structure_ == Structure::kGeneral && !transpose_) {
        substitute<false, Side::kBefore>(panel, own, true);
      } else {
        substitute<true, Side::kAfter>(panel, own, is_cholesky());
        exchange(panel, own, true);
      }
    }
  }

 private:
  bool is_cholesky() const { return structure_ == Structure::kPositiveDefinite; }

  Rectangle<T> below(const BlockedPanel<T>& panel, bool of_upper) const {
    const bool has_own_index = of_upper && !plan_.columns.empty();
    return {panel.below(of_upper, 0, 0).data,
            has_own_index ? plan_.columns.data() + (panel.rows - plan_.rows.data()) : panel.rows,
            panel.width, panel.height};
  }

  void exchange(const BlockedPanel<T>& panel, V* own, bool undo) const {
    if (!plan_.columns.empty()) return;  // all rows are where pivoting has put them
    Square<T>(panel, structure_).for_each_exchange(undo, [=](int64_t i, int64_t j) {
      std::swap(own[i], own[j]);
    });
  }

  template <bool kByRows, Side kSide>
  JAX_SLA_INLINE static void substitute(const BlockedPanel<T>& panel, V* own, bool divides) {
    if (panel.width > 1) return substitute<kByRows, kSide>(panel.lower, panel.width, own, divides);
    if (divides) *own = *own * reciprocal(*panel.lower);
  }

  template <bool kByRows, Side kSide>
  [[gnu::noinline]] static void substitute(const T* square, int64_t width, V* own, bool divides) {
    const auto line = [=](int64_t i) { return square + i * width; };
    const auto finish = [=](int64_t i, V sum) {
      return divides ? sum * reciprocal(line(i)[i]) : sum;
    };
    if constexpr (kIsOneReal<V>) {
      if (width <= 8) {
        return with_constant<8>(width, [&](auto order) JAX_SLA_INLINED {
          substitute_in_registers<kByRows, kSide, order>(line, own, finish);
        });
      }
    }
    substitute_in_fours<kByRows, kSide>(width, line, own, finish);
  }

  const Plan& plan_;
  Structure structure_;
  T* numbers_;
  bool transpose_;
  V* probe_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
