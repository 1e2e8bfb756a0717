// Jacobi for least squares: the columns of A are scaled to unit norm. In a wide matrix that would
// change which solution has the least norm, so there the rows are scaled.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
class UnitNorms {
  using X = Real<P>;

 public:
  template <class Memory>
  UnitNorms(const System<P>& system, bool scales_rows, Memory& memory)
      : system_(system), scaled_(system), scales_rows_(scales_rows) {
    scaled_.matrix.values = memory.template take<P>(system.matrix.entry_count());
    scaled_.adjoint.values = memory.template take<P>(system.matrix.entry_count());
    scale_ = memory.template take<X>(lines(system).rows);
  }

  template <class Team>
  void set_up(const Team& team) const {
    const RowMatrix<P>&along = lines(system_), &across = crossing(system_);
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
  void around(const Team& team, P* r, P* d, const Run& cycle_on) const {
    const auto rescale = [&](P* vector) {
      team.for_each(lines(system_).rows, [&](int64_t i) { vector[i] = vector[i] * scale_[i]; });
    };
    if (scales_rows_) rescale(r);
    cycle_on(scaled_);
    if (!scales_rows_) rescale(d);
  }

 private:
  // The matrix whose rows are the scaled lines, and its adjoint.
  const RowMatrix<P>& lines(const System<P>& of) const {
    return scales_rows_ ? of.matrix : of.adjoint;
  }
  const RowMatrix<P>& crossing(const System<P>& of) const {
    return scales_rows_ ? of.adjoint : of.matrix;
  }

  System<P> system_, scaled_;
  bool scales_rows_;
  X* scale_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
