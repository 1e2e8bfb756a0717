// From a factor of a sparse matrix to the caller's determinant, and the gradient of its logarithm.
#pragma once

#include "core/checks/growth.h"
#include "core/direct/determinant.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Lane i belongs to member `rows[i]`.
template <class M, class Factor>
void store_determinants(const DirectJob& job, const ScaledMatrix<M>& matrix, const Factor& factor,
                        const int64_t* rows) {
  const Determinants& out = job.determinants;
  Determinant<M> determinant(matrix, out.is_order_odd);
  factor.for_each_pivot(determinant);
  LaneArrays<M>(out.sign, 1, rows).set(0, determinant.sign(is_self_adjoint(job.structure)));
  for (int i = 0; i < kLanes<M>; ++i) {
    static_cast<Float<M>*>(out.log_size)[rows[i]] = static_cast<Float<M>>(determinant.log_size(i));
  }
}

// Returns the largest magnitude in the gradient of the scaled matrix.
template <class M, class Factor>
Real<M> store_gradients(const DirectJob& job, const ScaledMatrix<M>& matrix, const Factor& factor,
                        const int64_t* rows) {
  Arena arena;
  M* gradient = arena.take<M>(job.plan.slot_count());
  factor.find_gradient(gradient, arena);
  const Real<M> size = peak_of(matrix.team(), job.plan.slot_count(), gradient);
  unscale_gradient(matrix, gradient);
  const int64_t count = job.plan.value_count();
  LaneArrays<M>(job.determinants.gradient, count, rows)
      .write(count, [=, slots = job.plan.slots.data()](int64_t k) { return gradient[slots[k]]; });
  return size;
}

// The fast path, for a `CheckedFactor`. Members that it cannot vouch for get kNeedsPivoting.
template <class Checked>
[[gnu::noinline]] void find_determinants(const DirectJob& job, const Checked& checked,
                                         const int64_t* rows) {
  using X = typename Checked::X;
  const auto& matrix = checked.matrix();
  const auto& scheme = checked.scheme();
  const bool can_grow = job.structure != Structure::kPositiveDefinite;
  X status = checked.verdict();
  const auto require = [&](auto holds) {
    status = select((status != 0) | holds, status, status_code<X>(Status::kNeedsPivoting));
  };
  if (can_grow) require(scheme.growth() <= splat<X>(kMostGrowth));
  require(is_accurate_unrefined(matrix, checked.factor(), checked.probe(), kMostGrowth));
  if (any_lane(status == 0)) store_determinants(job, matrix, scheme, rows);
  if (any_lane(status == 0) && job.determinants.gradient) {
    const X limit = store_gradients(job, matrix, scheme, rows) * splat<X>(kMostGrowth);
    const bool is_symmetric = job.structure != Structure::kGeneral;
    if (can_grow)
      require(amplification(scheme, matrix.size(), is_symmetric, checked.probe().z) <= limit);
  }
  for (int i = 0; i < kLanes<X>; ++i) {
    job.determinants.status[rows[i]] = static_cast<Status>(static_cast<int>(lane(status, i)));
  }
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
