// One matrix and its factor as the checks of `core/checks` take them, in the caller's order.
//
// The lanes hold either the right-hand sides, or neighbouring rows of one. In the second case the
// last pack of a vector is filled with zeros.
#pragma once

#include "cpu/direct/single/substitution.h"
#include "cpu/direct/single/sweeps.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A `Row` of a vector is a T, or a pack with an entry of each right-hand side.
template <class T, class Row = T>
struct MatrixView {
  static constexpr bool kHasColumns = !std::is_same_v<Row, T>;
  using V = std::conditional_t<kHasColumns, Row, RowPack<T>>;  // an item of a vector
  using X = Real<std::conditional_t<kHasColumns, T, V>>;

  struct Unmoved {
    int32_t operator[](int64_t i) const { return static_cast<int32_t>(i); }
  };
  struct Axis {
    Unmoved position;
    const X *scale, *weight;
  };

  const ScaledRows<T>& matrix;
  Row* room;  // for one vector, during a residual or a solve

  int64_t size() const { return kHasColumns ? matrix.size() : matrix.packs(); }
  auto team() const { return matrix.template team<!kHasColumns && !kIsComplex<T>>(); }
  Axis rows(bool transpose = false) const {
    return {{},
            reinterpret_cast<const X*>(matrix.scale(transpose)),
            reinterpret_cast<const X*>(matrix.weight(transpose))};
  }
  Axis columns(bool transpose = false) const { return rows(!transpose); }

  static Row* by_rows(const V* vector) { return reinterpret_cast<Row*>(const_cast<V*>(vector)); }

  template <class Number>
  void clear_spare_lanes(Number* rows) const {
    if (!kHasColumns) std::fill(rows + matrix.size(), rows + size() * kLanes<V>, Number{});
  }

  template <bool kIsPrecise>
  void residual(bool transpose, const V* b, const V* x, V* r, Real<V>* sizes) const {
    const auto size = reinterpret_cast<Real<Row>*>(sizes);
    const auto run = [&]<bool kTranspose>() {
      if constexpr (kIsPrecise) {
        matrix.template precise_residual<kTranspose>(by_rows(b), by_rows(x), by_rows(r), size);
      } else {
        matrix.template residual<kTranspose>(by_rows(b), by_rows(x), by_rows(r), size, room);
      }
    };
    transpose ? run.template operator()<true>() : run.template operator()<false>();
    clear_spare_lanes(by_rows(r));
    if (size) clear_spare_lanes(size);
  }
};

template <class T, class Row, class V>
void find_residual(const MatrixView<T, Row>& matrix, bool transpose, const V* b, const V* x, V* r,
                   Real<V>* size = nullptr) {
  matrix.template residual<false>(transpose, b, x, r, size);
}

template <class T, class Row, class V>
void find_residual_precisely(const MatrixView<T, Row>& matrix, bool transpose, const V* b,
                             const V* x, V* r, Real<V>* size, V*) {
  matrix.template residual<true>(transpose, b, x, r, size);
}

// A factor's plan, structure and numbers. After pivoting they are not the job's. A triangle that
// serves as its own factor has no numbers.
template <class T>
struct FactorAt {
  const Plan* plan;
  Structure structure;
  const T* numbers;
};

template <class T, class Row = T>
struct FactorView {
  using Matrix = MatrixView<T, Row>;
  static constexpr bool kIsLastResort = false;

  Matrix matrix;
  FactorAt<T> factor;
  const Threads& threads;
  int workers;

  [[gnu::noinline]] void solve(typename Matrix::V* vector, bool transpose) const {
    const Plan& plan = *factor.plan;
    Row *const x = Matrix::by_rows(vector), *const ordered = matrix.room;
    matrix.clear_spare_lanes(x);
    if constexpr (!Matrix::kHasColumns) {
      if (!factor.numbers) return substitute(x, transpose);
    }
    const Sweeps<T, Row> sweeps(plan, factor.structure, factor.numbers, threads, workers);
    if (plan.bandwidth() > 0) return sweeps.solve(x, transpose);
    if (sweeps.can_gather()) {
      sweeps.gather_and_solve(x, ordered, transpose);
    } else {
      to_pivot_order(x, transpose ? plan.column_position : plan.row_position, ordered);
      sweeps.solve(ordered, transpose);
    }
    from_pivot_order(ordered, transpose ? plan.row_position : plan.column_position, x);
  }

  void substitute(T* x, bool transpose) const {
    const PatternShape shape = factor.plan->summary[0].shape;
    transpose ? substitute_along_lines<true>(matrix.matrix, shape, x, kUnadjusted)
              : substitute_along_lines<false>(matrix.matrix, shape, x, kUnadjusted);
  }

  [[gnu::noinline]] static void to_pivot_order(const Row* from, TableView<int32_t> position,
                                               Row* to) {
    const int64_t n = std::ssize(position);
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) to[position[i]] = from[i];
  }
  [[gnu::noinline]] void from_pivot_order(const Row* from, TableView<int32_t> position,
                                          Row* to) const {
    RowTeam<T, false>(threads, workers).for_each(std::ssize(position), [=](int64_t i) {
      to[i] = from[position[i]];
    });
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
