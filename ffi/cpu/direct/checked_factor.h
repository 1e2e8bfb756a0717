// The factors of a group of matrices, each with a verdict on whether it can be trusted. Those that
// are in doubt get Status::kNeedsPivoting.
#pragma once

#include "core/direct/probe.h"
#include "core/direct/structure.h"
#include "core/status.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/sweep.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class M, template <class> class Scheme>
class CheckedFactor {
 public:
  using X = Real<M>;

  CheckedFactor(const Plan& plan, Structure structure, Arena& arena)
      : structure_(structure),
        size_(factor_size(plan, structure)),
        scheme_(plan, structure, arena),
        probe_(with_slack<M>(plan.size()), arena) {}

  const auto& matrix() const { return scheme_.matrix(); }
  decltype(auto) factor() const { return scheme_.factor(); }
  const Probe<M>& probe() const { return probe_; }
  X verdict() const { return verdict_; }  // a Status in each lane

  void load(const void* values, const int64_t* rows, bool will_factor = true) {
    findings_ = scheme_.load(values, rows, will_factor);
  }

  // Also solves for `x` in place, unless that is null.
  [[gnu::noinline]] void make(M* x = nullptr) {
    std::fill_n(probe_.z, matrix().size(), M{});
    const PivotExtremes<X> pivots = scheme_.factorise(probe_, x);

    verdict_ = code(Status::kSuccess);
    if (structure_ == Structure::kPositiveDefinite) {
      verdict_ = select(pivots.least > 0, verdict_, code(Status::kNotPositiveDefinite));
    }
    verdict_ = select(findings_.has_structure, verdict_, code(Status::kNotSymmetric));
    verdict_ = select(findings_.finite, verdict_, code(Status::kNonFinite));

    Mask<M> doubtful = (verdict_ == 0) & !probe_.clears_at_a_glance(matrix(), pivots.smallest);
    if (any_lane(doubtful)) doubtful = doubtful & !probe_.clears_when_sharpened(matrix(), factor());
    verdict_ = select(doubtful, code(Status::kNeedsPivoting), verdict_);
  }

  void make_and_store(void* buffer, const int64_t* rows) {
    const LaneArrays<M> stored(buffer, size_ + 1, rows);
    scheme_.adopt(stored);
    make();
    // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
    scheme_.store(stored, verdict_ == 0);
    stored.set(size_, from_real<M>(verdict_));
  }

  void recall(const void* buffer, const int64_t* rows) {
    const LaneArrays<M> stored(buffer, size_ + 1, rows);
    scheme_.adopt(stored);
    scheme_.recall(stored);
    // The array has been in the caller's hands, so any other number there means "unknown".
    const X claimed = real_part(stored.get(size_));
    verdict_ = code(Status::kNeedsPivoting);
    for (Status known : {Status::kSuccess, Status::kNotPositiveDefinite, Status::kNotSymmetric,
                         Status::kNonFinite}) {
      verdict_ = select(claimed == code(known), claimed, verdict_);
    }
  }

  static X code(Status status) { return splat<X>(static_cast<Float<M>>(status)); }

 private:
  Structure structure_;
  int64_t size_;
  Scheme<M> scheme_;
  Probe<M> probe_;
  Findings<M> findings_{};
  X verdict_{};
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
