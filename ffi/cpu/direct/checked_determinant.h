// From a factor of a sparse matrix to the caller's determinant, and the gradient of its logarithm.
#pragma once

#include "core/direct/determinant.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// `factor` has `for_each_pivot` and `find_gradient`. Lane i belongs to member `rows[i]`.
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
  if (!out.gradient) return;
  Arena arena;
  M* gradient = arena.take<M>(job.plan.slot_count());
  factor.find_gradient(gradient, arena);
  unscale_gradient(matrix, gradient);
  const int64_t count = job.plan.value_count();
  LaneArrays<M>(out.gradient, count, rows)
      .write(count, [=, slots = job.plan.slots.data()](int64_t k) { return gradient[slots[k]]; });
}

// The fast path, for a `CheckedFactor`. Members that it cannot vouch for get kNeedsPivoting.
template <class Checked>
[[gnu::noinline]] void find_determinants(const DirectJob& job, const Checked& checked,
                                         const int64_t* rows) {
  using X = typename Checked::X;
  const auto is_accurate =
      is_accurate_unrefined(checked.matrix(), checked.factor(), checked.probe());
  const X status = select((checked.verdict() != 0) | is_accurate, checked.verdict(),
                          status_code<X>(Status::kNeedsPivoting));
  for (int i = 0; i < kLanes<X>; ++i) {
    job.determinants.status[rows[i]] = static_cast<Status>(static_cast<int>(lane(status, i)));
  }
  if (any_lane(status == 0)) store_determinants(job, checked.matrix(), checked.scheme(), rows);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
