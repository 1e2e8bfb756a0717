// The kinds of preconditioner, and how much state each one keeps.
#pragma once

#include "core/analysis/multigrid_plan.h"
#include "core/anywhere.h"

namespace jax_sla {

enum class PreconditionerKind : int32_t {
  kIdentity,
  kJacobi,
  kAbsoluteJacobi,
  kBlockJacobi,
  kIncompleteLu,
  kIncompleteCholesky,
  kUnitNorms,  // least squares scales the matrix itself, however even its lines are
  kMultigrid,
};

struct PreconditionerChoice {
  PreconditionerKind kind = PreconditionerKind::kIdentity;
  int64_t block_size = 1;

  constexpr bool is_diagonal() const {
    return kind == PreconditionerKind::kJacobi || kind == PreconditionerKind::kAbsoluteJacobi;
  }
  constexpr bool has_blocks() const { return kind == PreconditionerKind::kBlockJacobi; }
  constexpr bool is_incomplete_factor() const {
    return kind == PreconditionerKind::kIncompleteLu ||
           kind == PreconditionerKind::kIncompleteCholesky;
  }
  constexpr bool is_multigrid() const { return kind == PreconditionerKind::kMultigrid; }
  constexpr bool is_pointwise() const {
    return !has_blocks() && !is_incomplete_factor() && !is_multigrid();
  }
  constexpr bool needs_symmetric_plan() const {
    return kind == PreconditionerKind::kIncompleteCholesky || is_multigrid();
  }

  // The numbers that its set-up leaves, for one matrix.
  constexpr int64_t state_size(const RowPlan& plan) const {
    const int64_t n = plan.plain.size();
#if !JAX_SLA_ON_GPU
    if (is_multigrid()) return plan.entry_count() + multigrid_state_size(n, plan.further);
#endif
    if (has_blocks()) return (n + block_size - 1) / block_size * block_size * block_size;
    return is_incomplete_factor() ? plan.entry_count() : is_diagonal() ? n : 0;
  }
};

}  // namespace jax_sla
