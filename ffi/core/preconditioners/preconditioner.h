// M, an approximate inverse of a square matrix. The kind is chosen at run time, which keeps the
// number of compiled kernels down.
#pragma once

#include "core/preconditioners/block_jacobi.h"
#include "core/preconditioners/incomplete_factor.h"
#include "core/preconditioners/kind.h"
#include "core/preconditioners/multigrid.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The part of M that a recurrence fuses into its own passes: a diagonal, or the identity.
template <class P>
struct Pointwise {
  const P* diagonal;

  JAX_SLA_INLINE P operator()(int64_t i, P value) const {
    return diagonal ? value * diagonal[i] : value;
  }
};

// The iteration runs on R A C, but the state is made for g A, where g is one number. It then also
// serves the transpose and a later matrix with other scales, and keeps multigrid's near null space.
template <class P>
struct PreconditionerUnits {
  const Real<P>*row = nullptr, *column = nullptr;  // R and C, or null if R A C is g A
  Real<P> overall{};                               // g
  P *values = nullptr, *scratch = nullptr;         // those of g A, and room for a vector
};

template <class P>
class Preconditioner {
 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Preconditioner(PreconditionerChoice choice, const RowPlan& plan,
                                  const RowMatrix<P>& matrix, Memory& memory)
      : choice_(choice),
        matrix_(matrix),
        state_size_(choice.state_size(plan)),
        state_(memory.template take<P>(state_size_)),
        scratch_(memory.template take<P>(choice.has_blocks() ? state_size_ : 0)) {
    if constexpr (!JAX_SLA_ON_GPU) {
      if (choice.is_multigrid()) multigrid_ = {plan, memory};
    }
  }

  JAX_SLA_ANYWHERE P* state() const { return state_; }
  JAX_SLA_ANYWHERE int64_t state_size() const { return state_size_; }

  JAX_SLA_ANYWHERE void adopt(const PreconditionerUnits<P>& units) {
    units_ = units;
    matrix_.values = units.values;
  }

  // A diagonal is made from R A C and used as it is, so it is converted only to be stored.
  template <class Team>
  JAX_SLA_ANYWHERE void convert_diagonal(const Team& team, bool to_stored) const {
    if (!units_.row || !choice_.is_diagonal()) return;
    team.for_each(state_size_, [&](int64_t i) {
      const Real<P> factor = units_.row[i] * invert_power(units_.overall) * units_.column[i];
      state_[i] = state_[i] * (to_stored ? factor : reciprocal(factor));
    });
  }

  // Takes the state that was made for A, as `get(k)` gives it, into that for A^T.
  template <class Team, class Get>
  JAX_SLA_ANYWHERE void recall_transposed(const Team& team, const RowPlan& plan,
                                          const Get& get) const {
    team.for_each(state_size_, [&](int64_t k) {
      const int64_t in_blocks = choice_.has_blocks() ? mirror_in_block(k, choice_.block_size) : k;
      state_[choice_.is_incomplete_factor() ? plan.mirror[k] : in_blocks] = get(k);
    });
    if constexpr (!JAX_SLA_ON_GPU) {
      if (choice_.is_multigrid()) multigrid_.transpose(plan, state_);
    }
  }

  template <class Team>
  JAX_SLA_ANYWHERE void set_up(const Team& team) const {
    if (choice_.is_diagonal()) {
      const bool absolute = choice_.kind == PreconditionerKind::kAbsoluteJacobi;
      team.for_each(matrix_.rows, [=, this](int64_t i) {
        const P entry = matrix_.safe_diagonal(i);
        state_[i] = reciprocal(absolute ? from_real<P>(magnitude(entry)) : entry);
      });
    } else if (choice_.has_blocks()) {
      invert_blocks(team, matrix_, choice_.block_size, scratch_, state_);
    } else if constexpr (!JAX_SLA_ON_GPU) {  // a GPU has these in plain JAX
      if (choice_.is_multigrid()) multigrid_.set_up(team, matrix_, state_);
      if (!choice_.is_incomplete_factor()) return;
      const bool definite = choice_.kind == PreconditionerKind::kIncompleteCholesky;
      team.single([&] { make_incomplete_factor(matrix_, definite, state_); });
    }
  }

  JAX_SLA_ANYWHERE bool is_pointwise() const { return choice_.is_pointwise(); }
  JAX_SLA_ANYWHERE Pointwise<P> pointwise() const {
    return {choice_.is_diagonal() ? state_ : nullptr};
  }

  // Makes out = M in, after a pass that has set out[i] = pointwise()(i, in[i]).
  template <class Team>
  JAX_SLA_OUTLINED void complete(const Team& team, const P* in, P* out) const {
    if (is_pointwise()) return;
    const PreconditionerUnits<P> units = units_;
    if (units.row) {
      team.for_each(matrix_.rows, [=](int64_t i) {
        units.scratch[i] = in[i] * (units.overall * invert_power(units.row[i]));
      });
      in = units.scratch;
    }
    if (choice_.has_blocks()) {
      apply_blocks(team, matrix_.rows, choice_.block_size, state_, in, out);
    } else if constexpr (!JAX_SLA_ON_GPU) {
      if (choice_.is_multigrid()) multigrid_.apply(team, matrix_, state_, in, out);
      if (choice_.is_incomplete_factor()) {
        team.single([&] { solve_incomplete_factor(matrix_.with_values(state_), in, out); });
      }
    }
    if (!units.row) return;
    team.for_each(matrix_.rows,
                  [=](int64_t i) { out[i] = out[i] * invert_power(units.column[i]); });
  }

  // out = M in
  template <class Team>
  JAX_SLA_OUTLINED void apply(const Team& team, const P* in, P* out) const {
    if (!is_pointwise()) return complete(team, in, out);
    team.for_each(matrix_.rows, [=, scale = pointwise()](int64_t i) { out[i] = scale(i, in[i]); });
  }

 private:
  PreconditionerChoice choice_;
  RowMatrix<P> matrix_;
  int64_t state_size_;
  P *state_, *scratch_;
  Multigrid<P> multigrid_{};
  PreconditionerUnits<P> units_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
