// Jacobi for least squares: the columns of A are scaled to unit norm. In a wide matrix that would
// change which solution has the least norm, so there the rows are scaled.
#pragma once

#include "core/krylov/cycle.h"
#include "core/krylov/options.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
class UnitNorms {
  using X = Real<P>;

 public:
  // With any other preconditioner it takes no memory and does nothing.
  template <class Memory>
  JAX_SLA_ANYWHERE UnitNorms(const System<P>& system, const KrylovOptions& options,
                             const RowPlan& plan, bool transpose, Memory& memory)
      : system_(system),
        scaled_(system),
        is_on_(options.preconditioner.kind == PreconditionerKind::kUnitNorms),
        scales_rows_((plan.plain.size() < plan.transposed.size()) != transpose) {
    if (!is_on_) return;
    scaled_.matrix.values = memory.template take<P>(plan.entry_count());
    scaled_.adjoint.values = memory.template take<P>(plan.entry_count());
    scale_ = memory.template take<X>(lines(system).rows);
  }

  template <class Team>
  JAX_SLA_ANYWHERE void set_up(const Team& team) const {
    if (!is_on_) return;
    const RowMatrix<P> along = lines(system_), across = crossing(system_);
    team.for_each(along.rows, [&, scaled = lines(scaled_).values](int64_t i) {
      const int64_t begin = along.start[i], end = along.start[i + 1];
      const X unit = reciprocal(along.row_size(i));
      X square{};
      for (int64_t k = begin; k < end; ++k) square += squared_modulus(along.values[k] * unit);
      scale_[i] = unit / select(square == 0, splat<X>(1), square_root(square));
      for (int64_t k = begin; k < end; ++k) scaled[k] = along.values[k] * scale_[i];
    });
    team.for_each(across.entry_count(), [&, scaled = crossing(scaled_).values](int64_t k) {
      scaled[k] = across.values[k] * scale_[across.column[k]];
    });
  }

  // Runs `cycle_on(system)` for the scaled problem, and leaves the correction of the plain one.
  template <class Team, class Run>
  JAX_SLA_ANYWHERE void around(const Team& team, P* r, P* d, const Run& cycle_on) const {
    const auto rescale = [&](P* vector) {
      team.for_each(lines(system_).rows, [&](int64_t i) { vector[i] = vector[i] * scale_[i]; });
    };
    if (is_on_ && scales_rows_) rescale(r);
    cycle_on(scaled_);
    if (is_on_ && !scales_rows_) rescale(d);
  }

 private:
  // The matrix whose rows are the scaled lines, and its adjoint.
  JAX_SLA_ANYWHERE RowMatrix<P> lines(const System<P>& of) const {
    return scales_rows_ ? of.matrix : of.adjoint;
  }
  JAX_SLA_ANYWHERE RowMatrix<P> crossing(const System<P>& of) const {
    return scales_rows_ ? of.adjoint : of.matrix;
  }

  System<P> system_, scaled_;
  bool is_on_, scales_rows_;
  X* scale_ = nullptr;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
