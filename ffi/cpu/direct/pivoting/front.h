// A frontal matrix: the dense part of a matrix that one step of a multifrontal LU works on.
//
// Its first `summed` rows and columns have had all their updates, so pivots may be taken among
// them. A column that has no large enough entry in those rows is delayed: it stays, along with one
// of the rows, in the part that goes on to the parent.
#pragma once

#include "core/analysis/lists.h"
#include "cpu/direct/blas/products.h"
#include "cpu/memory.h"

namespace jax_sla {

template <class T>
class Front {
  using X = Real<T>;

 public:
  // `labels` names its rows and then its columns. The caller fills in every entry.
  Front(Indices labels, int64_t summed)
      : labels_(std::move(labels)),
        order_(std::ssize(labels_) / 2),
        summed_(summed),
        numbers_(order_ * order_) {}

  int64_t order() const { return order_; }
  int64_t pivots() const { return pivots_; }
  int64_t delayed() const { return summed_ - pivots_; }
  X smallest_pivot() const { return smallest_; }
  View<T> entries() const { return {numbers_.data(), order_, order_, 1, order_}; }
  std::span<const int32_t> labels(bool of_columns) const {
    return std::span(labels_).subspan(of_columns * order_, order_);
  }
  void free_entries() { numbers_ = {}; }

  // Calls visit(begin, end) for strips of columns. A strip is the same columns in every loop, so it
  // can stay in one core's cache.
  void for_each_strip(const auto& share, const auto& visit) const {
    for_each_strip({0, order_}, share, visit);
  }

  // Takes every pivot that is at least `threshold` times the largest entry in its column. They come
  // first afterwards, with L and U in place. `share(count, task)` calls task(k) for each k.
  template <class Share>
  void eliminate(X threshold, const Share& share) {
    // A column that has failed may pass once others have been eliminated.
    for (int pass = 0; pass < 2; ++pass) {
      const int64_t before = pivots_;
      int32_t exchanges[kBlock];
      eliminate_in_blocks<kBlock>(threshold, summed_, {0, order_}, exchanges, share);
      if (pivots_ == before) return;
    }
  }

 private:
  static constexpr int64_t kBlock = 64, kInnerBlock = 8, kLargestUnblocked = 20, kStrip = 96;

  struct Columns {
    int64_t first, end;
  };

  T* column(int64_t j) const { return numbers_.data() + j * order_; }

  static void for_each_strip(Columns all, const auto& share, const auto& visit) {
    share((all.end - all.first + kStrip - 1) / kStrip, [&](int64_t strip) {
      const int64_t begin = all.first + strip * kStrip;
      visit(begin, std::min(begin + kStrip, all.end));
    });
  }

  void swap_columns(int64_t a, int64_t b) {
    if (a == b) return;
    std::swap_ranges(column(a), column(a + 1), column(b));
    std::swap(labels_[order_ + a], labels_[order_ + b]);
  }

  // The row for the next pivot, or kNone.
  int64_t choose_row(X threshold) const {
    const T* entries = column(pivots_);
    const X largest = largest_of(entries + pivots_, summed_ - pivots_);
    if (threshold * largest_of(entries + summed_, order_ - summed_) > largest) return kNone;
    const T* best = std::find_if(entries + pivots_, entries + summed_ - 1,
                                 [=](T entry) { return magnitude(entry) == largest; });
    return best - entries;
  }

  // With several maxima, so that no entry waits for the one before.
  static X largest_of(const T* entries, int64_t count) {
    X largest[4] = {};
    in_pieces<4>(count, [&](int64_t i, auto size) {
      for (int k = 0; k < size; ++k) largest[k] = larger(magnitude(entries[i + k]), largest[k]);
    });
    return std::ranges::max(largest);
  }

  // Tries the columns up to `untried`, and keeps the `kept` ones up to date. The row that pivot k
  // takes is noted in exchanges[k % kBlock].
  template <int64_t kWidth, class Share>
  void eliminate_in_blocks(X threshold, int64_t untried, Columns kept, int32_t* exchanges,
                           const Share& share) {
    while (pivots_ < untried) {
      const int64_t first = pivots_, end = std::min(first + kWidth, untried);
      const Columns block{first, order_ - first <= kLargestUnblocked ? kept.end : end};
      if constexpr (kWidth > kInnerBlock) {
        eliminate_in_blocks<kInnerBlock>(threshold, end, block, exchanges,
                                         [](int64_t count, const auto& task) {
                                           for (int64_t k = 0; k < count; ++k) task(k);
                                         });
      } else {
        eliminate_block(threshold, end, block.end, exchanges);
      }
      if (pivots_ > first) update_the_rest(block, kept, exchanges, share);
      for (int64_t failed = end - 1; failed >= pivots_; --failed) swap_columns(failed, --untried);
    }
  }

  void eliminate_block(X threshold, int64_t end, int64_t updated, int32_t* exchanges) {
    const int64_t first = pivots_, order = order_;
    while (pivots_ < end) {
      const int64_t k = pivots_, row = choose_row(threshold);
      if (row == kNone) {
        swap_columns(k, --end);
        continue;
      }
      exchanges[k % kBlock] = static_cast<int32_t>(row);
      std::swap(labels_[k], labels_[row]);
      for (int64_t j = first; j < updated && row != k; ++j) std::swap(column(j)[k], column(j)[row]);

      T* const l = column(k);
      smallest_ = smaller(magnitude(l[k]), smallest_);
      // The matrix is singular. A tiny pivot lets a probe find its null vector.
      if (magnitude(l[k]) == 0) l[k] = from_real<T>(Limits<T>::epsilon() / 16);
      const T inverse = reciprocal(l[k]);
      for (int64_t i = k + 1; i < order; ++i) l[i] = l[i] * inverse;
      for (int64_t j = k + 1; j < updated; ++j) {
        T* __restrict const target = column(j);
        const T u = target[k];
        if (magnitude(u) == 0) continue;
        for (int64_t i = k + 1; i < order; ++i) target[i] = minus_product(target[i], l[i], u);
      }
      ++pivots_;
    }
  }

  template <class Share>
  void update_the_rest(Columns block, Columns kept, const int32_t* exchanges,
                       const Share& share) const {
    const int64_t first = block.first, count = pivots_ - first, rest = order_ - pivots_;
    const View<T> a = entries();
    const auto exchange_rows = [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j) {
        T* const entries = column(j);
        for (int64_t k = first; k < first + count; ++k)
          std::swap(entries[k], entries[exchanges[k % kBlock]]);
      }
    };
    for_each_strip(kept, share, [&](int64_t begin, int64_t end) {
      exchange_rows(begin, std::min(end, first));
      const int64_t right = std::max(begin, block.end), width = end - right;
      if (width <= 0) return;
      exchange_rows(right, end);
      const View<T> u = a.block(first, right, count, width);
      substitute(a.block(first, first, count, count), Triangle::kLower, Diagonal::kUnit, u);
      const int64_t most_rows = kIsComplex<T> ? rest : kMostProductRows;
      for (int64_t i = pivots_; i < order_; i += most_rows) {
        const int64_t height = std::min(most_rows, order_ - i);
        const View<T> l = a.block(i, first, height, count),
                      target = a.block(i, right, height, width);
        if constexpr (kIsComplex<T>) {
          multiply(target, l, u, true);
        } else {
          panel_kernels<T>().subtract_product(target, l, u);
        }
      }
    });
  }

  Indices labels_;
  int64_t order_, summed_, pivots_ = 0;
  X smallest_ = 1;
  Buffer<T> numbers_;
};

}  // namespace jax_sla
