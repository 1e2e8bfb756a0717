// From a factor of a sparse matrix to the caller's determinant, and the gradient of its logarithm.
#pragma once

#include "core/checks/growth.h"
#include "core/direct/determinant.h"
#include "cpu/direct/job.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Lane i belongs to member `rows[i]`. Returns the logarithms.
template <class M>
Real<M> store_determinants(const DirectJob& job, const Determinant<M>& determinant,
                           const int64_t* rows) {
  const Determinants& out = job.determinants;
  LaneArrays<M>(out.sign, 1, rows).set(0, determinant.sign(is_self_adjoint(job.structure)));
  for (int i = 0; i < kLanes<M>; ++i) {
    static_cast<Float<M>*>(out.log_size)[rows[i]] = static_cast<Float<M>>(determinant.log_size(i));
  }
  return LaneArrays<Real<M>>(out.log_size, 1, rows).get(0);
}

template <class M, class Factor>
GradientSizes<Real<M>> store_gradients(const DirectJob& job, const ScaledMatrix<M>& matrix,
                                       const Factor& factor, const int64_t* rows) {
  Arena arena;
  M* gradient = arena.take<M>(job.plan.slot_count());
  factor.find_gradient(gradient, arena);
  const auto sizes = unscale_gradient(matrix, gradient);
  const int64_t count = job.plan.value_count();
  LaneArrays<M>(job.determinants.gradient, count, rows)
      .write(count, [=, slots = job.plan.slots.data()](int64_t k) { return gradient[slots[k]]; });
  return sizes;
}

// Finds determinants from a `CheckedFactor`. Members that fail its checks get kNeedsPivoting.
template <class Checked>
[[gnu::noinline]] void find_determinants(const DirectJob& job, const Checked& checked,
                                         const int64_t* rows) {
  using X = typename Checked::X;
  constexpr Float<X> kEpsilon = Limits<X>::epsilon();
  const auto& matrix = checked.matrix();
  const auto& scheme = checked.scheme();
  const int64_t n = matrix.size();
  const bool can_grow = job.structure != Structure::kPositiveDefinite;
  const X condition = checked.verdict().condition;
  X status = checked.verdict().status, error{};
  const auto require = [&](auto holds) {
    status = select((status != 0) | holds, status, status_code<X>(Status::kNeedsPivoting));
  };
  // Symmetric scales can leave a row tiny, and then small terms are large beside it.
  const X growth = can_grow ? scheme.growth() * peak_of(Alone{}, n, matrix.rows().weight) : X{};
  FactorQuality<X> quality = quality_of(matrix, checked.factor(), checked.probe());
  require((growth <= kMostGrowth) & (quality.backward_error <= kMostGrowth * kEpsilon));
  quality.backward_error = larger(quality.backward_error, growth * (kEpsilon / 2));
  if (any_lane(status == 0)) {
    Determinant determinant(matrix, job.determinants.is_order_odd);
    scheme.for_each_pivot(determinant);
    require(!determinant.has_stand_in());
    error = determinant_error(n, condition, quality, store_determinants(job, determinant, rows));
  }
  X gradient_growth{};
  if (any_lane(status == 0) && job.determinants.gradient) {
    const auto [size, magnification] = store_gradients(job, matrix, scheme, rows);
    const bool is_symmetric = job.structure != Structure::kGeneral;
    if (can_grow && n > 0) {
      gradient_growth = amplification(scheme, n, is_symmetric, checked.probe().z) / size;
    }
    require(gradient_growth <= kMostGrowth);
    const X relative = larger(condition * quality.backward_error, gradient_growth * kEpsilon);
    error = larger(error, relative * magnification);
  }
  // In single precision, `review_determinants` has a cheaper way to the target.
  if (sizeof(Float<X>) == 8) {
    require((error <= kTargetError<X>) | (larger(growth, gradient_growth) <= kHarmlessGrowth));
  }
  LaneArrays<X>(job.determinants.error, 1, rows).set(0, error);
  for (int i = 0; i < kLanes<X>; ++i) {
    job.determinants.status[rows[i]] = static_cast<Status>(static_cast<int>(lane(status, i)));
  }
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
