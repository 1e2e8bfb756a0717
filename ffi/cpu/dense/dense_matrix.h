// A dense matrix equilibrated by powers of two: the counterpart of `ScaledMatrix`.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/checks/scaling.h"
#include "core/direct/structure.h"
#include "core/lookahead.h"
#include "core/tiles.h"
#include "cpu/dense/transfer.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Rows that share a pass over a vector.
template <class P>
inline constexpr int kRowsAtOnce = kIsComplex<P> ? 2 : 4;

template <class P>
class DenseMatrix {
 public:
  using X = Real<P>;

  DenseMatrix(const Plan& plan, Structure structure, Arena& arena)
      : plan_(plan),
        structure_(structure),
        entries_(new_matrix<P>(arena, plan.size(), plan.size()).transposed()) {
    const auto axis = [&] {
      const int64_t length = with_slack<P>(size());
      return Axis<X>{plan.row_position.data(), arena.take<X>(length), arena.take<X>(length)};
    };
    rows_ = axis();
    columns_ = is_general() ? axis() : rows_;
    if (plan.has_duplicates()) lost_ = new_matrix<P>(arena, size(), size()).data;
  }

  Alone team() const { return {}; }
  const Plan& plan() const { return plan_; }
  int64_t size() const { return entries_.rows; }
  const View<P>& entries() const { return entries_; }  // by rows
  P* lost() const { return lost_; }  // as in `ScaledMatrix`, and laid out like the entries
  const Axis<X>& rows(bool transpose = false) const { return transpose ? columns_ : rows_; }
  const Axis<X>& columns(bool transpose = false) const { return rows(!transpose); }

  template <class Visit>
  void for_each_entry(const Visit& visit, bool transpose = false) const {
    jax_sla::for_each_entry(transpose ? entries_.transposed() : entries_, visit);
  }

  void keep_triangle(Triangle kept) const {
    for_each_entry([](int64_t i, int64_t j, P& entry) { entry = j <= i ? entry : P{}; },
                   kept == Triangle::kUpper);
  }

  // Chooses the same scales as `ScaledMatrix`.
  [[gnu::noinline, gnu::flatten]] void choose_scales() {
    const View<P> a = entries_;
    const int64_t n = size();
    X *const by_row = rows_.scale, *const by_column = columns_.scale;
    if (structure_ == Structure::kPositiveDefinite) {
      for (int64_t j = 0; j < n; ++j) by_row[j] = symmetric_scale(magnitude(a(j, j)));
      return;
    }
    std::fill_n(by_column, n, X{});
    in_pieces<kRowsAtOnce<P>>(n, [&](int64_t i, auto height) {
      Wide<X> size[height] = {};
      sweep<P>(0, n, [&](auto at) {
        for (int r = 0; r < height; ++r) size[r] = larger(size[r], magnitude(at(&a(i + r, 0))));
      });
      for (int r = 0; r < height; ++r) {
        const X largest = greatest<X>(size[r]);
        size[r] =
            spread(by_row[i + r] = is_general() ? normaliser(largest) : symmetric_scale(largest));
      }
      if (!is_general()) return;
      sweep<P>(0, n, [&](auto at) {
        Wide<X> largest = at(by_column);
        for (int r = 0; r < height; ++r) {
          largest = larger(largest, magnitude(at(&a(i + r, 0))) * size[r]);
        }
        at.set(by_column, largest);
      });
    });
    for (int64_t j = 0; is_general() && j < n; ++j) by_column[j] = normaliser(by_column[j]);
  }

  // Applies the scales and sets the weights. `copy`, if any, is laid out like the entries, and gets
  // as many of them as a factorisation needs.
  Findings<P> scale(P* copy = nullptr) {
    return is_general() ? scale<true>(copy) : scale<false>(copy);
  }

  // Replaces a scaled matrix by (A + A^H) / 2, and the lower triangle of its `copy` too. Returns
  // the lanes that were close to it.
  Mask<P> keep_hermitian_part(P* copy) const {
    const View<P> a = entries_;
    for (int64_t i = 0, n = any_lane(asymmetry_ > 0) ? a.rows : 0; i < n; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        const P mean = (a(i, j) + conjugate(a(j, i))) * Float<P>{0.5};
        a(j, i) = conjugate(mean), a(i, j) = copy[i * a.down + j] = mean;
      }
    }
    return asymmetry_ <= kHermitianPartTolerance<P>;
  }

 private:
  bool is_general() const { return structure_ == Structure::kGeneral; }

  template <bool kGeneral>
  [[gnu::noinline, gnu::flatten]] Findings<P> scale(P* const copy) {
    // Symmetric scales can make a finite entry overflow, and a complex magnitude can drop a NaN.
    constexpr bool kSumsShowTaint = kGeneral && !kIsComplex<P>;
    const View<P> a = entries_;
    const int64_t n = size();
    const X *const by_row = rows_.scale, *const by_column = columns_.scale;
    X *const row_weight = rows_.weight, *const column_sum = columns_.weight;
    const bool conjugated = is_self_adjoint(structure_);
    const bool lower_only = structure_ == Structure::kPositiveDefinite;
    if constexpr (kGeneral) std::fill_n(column_sum, n, X{});
    X tainted{}, asymmetry{};
    Lookahead& lookahead = Lookahead::of_this_thread();

    in_pieces<kRowsAtOnce<P>>(n, [&](int64_t i, auto height) {
      const int64_t copied = !copy ? 0 : lower_only ? i + height : n;
      Wide<X> scale[height], sum[height] = {}, taints[height] = {};
      for (int r = 0; r < height; ++r) scale[r] = spread(by_row[i + r]);
      sweep<P>(0, n, [&](auto at) {
        if (Lanes<P> && at.at % 4 == 0) lookahead.advance();
        const Wide<X> column_scale = at(by_column);
        Wide<X> down = kGeneral ? at(column_sum) : Wide<X>{};
        for (int r = 0; r < height; ++r) {
          const int64_t row = (i + r) * a.down;
          const Wide<P> given = at(a.data + row);
          const Wide<P> entry = scaled_entry<kGeneral>(given, scale[r], column_scale);
          at.set(a.data + row, entry);
          if (at.at < copied) at.set(copy + row, entry);
          if constexpr (!kSumsShowTaint) taints[r] += taint(given);
          sum[r] += magnitude(entry);
          down += magnitude(entry);
        }
        if constexpr (kGeneral) at.set(column_sum, down);
      });
      for (int r = 0; r < height; ++r) {
        row_weight[i + r] = normaliser(total<X>(sum[r]));
        tainted += total<X>(kSumsShowTaint ? taint(sum[r]) : taints[r]);
      }
      for (int64_t j = 0; !kGeneral && j < i + height; ++j) {
        X gap{};
        for (int r = 0; r < height; ++r) {
          const P mirrored = conjugated ? conjugate(a(j, i + r)) : a(j, i + r);
          gap = larger(gap, magnitude(a(i + r, j) - mirrored));
        }
        asymmetry = larger(asymmetry, gap);
      }
    });
    for (int64_t j = 0; kGeneral && j < n; ++j) column_sum[j] = normaliser(column_sum[j]);
    asymmetry_ = asymmetry;
    return {tainted == 0, asymmetry <= kAsymmetryTolerance<P>};
  }

  const Plan& plan_;
  Structure structure_;
  View<P> entries_;
  P* lost_ = nullptr;
  Axis<X> rows_, columns_;
  X asymmetry_{};
};

template <class P>
void load_matrices(const void* buffer, const int64_t* rows, DenseMatrix<P>& matrix) {
  const Plan& plan = matrix.plan();
  const View<P> a = matrix.entries();
  const LaneArrays<P> values(buffer, plan.value_count(), rows);
  if (plan.storage() == Storage::kDense) return load(values, a);
  std::fill_n(a.data, a.rows * a.down, P{});
  P* const lost = matrix.lost();
  if (lost) std::fill_n(lost, a.rows * a.down, P{});
  values.read(plan.value_count(), [=, places = plan.places.data()](int64_t k, P value) {
    const int64_t at = places[k].row * a.down + places[k].column;
    lost ? add_duplicate(a.data[at], lost[at], value) : void(a.data[at] = value);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
