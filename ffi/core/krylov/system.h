// A matrix as the iteration sees it: R A C, for diagonal R and C that hold powers of two.
#pragma once

#include "core/checks/tolerances.h"
#include "core/irregular.h"
#include "core/preconditioners/preconditioner.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct Scales {
  X *row, *column;
  // Takes a row of R A C to that of A over its largest magnitude, and has the sign of the diagonal.
  // For least squares it is 1 on the shorter side. It is 0 for lines that are empty or padding.
  X* weight;
};

// What is known of each lane's matrix, whatever b is.
template <class X>
struct MatrixFacts {
  X taint{};
  X order{};  // the number of rows
  X least_row_scale{}, least_column_scale{}, largest_column_scale{};
  // About the factor by which scaling may have lowered the condition number, or 1 if there is none.
  X spread{};
  // A bound on the inverse of R A C in the largest magnitude, or for least squares in the 2-norm.
  X inverse_norm = splat<X>(Limits<X>::infinity());
  X norm{};         // an estimate of the 2-norm, for least squares
  Bits<X> steps{};  // that it took to learn this

  Mask<X> has_scaled_rows{};
  Mask<X> is_diffusive{};     // a Z-matrix, or nearly one
  Mask<X> is_floating{};      // each row adds up to zero, as where no boundary is held
  Mask<X> is_conservative{};  // it is floating, and each column adds up to zero too
  Mask<X> is_unsymmetric{};

  // For least squares. Neither holds if the rank was not sought.
  Mask<X> has_full_rank{}, lacks_rank{};
  Mask<X> has_empty_lines{};  // which those two leave out

  // Whether the least-squares solution is the only one, and the rank cannot drop.
  JAX_SLA_ANYWHERE Mask<X> is_regular() const { return has_full_rank && !has_empty_lines; }
};

// The solvers take any type with these members.
template <class P>
struct System {
  RowMatrix<P> matrix;
  RowMatrix<P> adjoint;  // it has values for least squares only
  Preconditioner<P> preconditioner;
  Scales<Real<P>> scales;
  MatrixFacts<Real<P>> facts;

  // Entry i of a vector of probes, in [-1, 1).
  JAX_SLA_INLINE static Real<P> probe(int64_t i) { return splat<Real<P>>(2 * irregular<P>(i) - 1); }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
