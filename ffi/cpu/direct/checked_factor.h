// The factors of a group of matrices, each with a verdict on whether it can be trusted.
#pragma once

#include "core/checks/verdict.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/sweep.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class M, template <class> class Scheme>
class CheckedFactor {
 public:
  using X = Real<M>;

  CheckedFactor(const Plan& plan, Structure structure, Arena& arena, const auto&... helpers)
      : structure_(structure),
        size_(factor_size(plan, structure)),
        scheme_(plan, structure, arena, helpers...),
        probe_(with_slack<M>(plan.size()), arena) {}

  const auto& matrix() const { return scheme_.matrix(); }
  decltype(auto) factor() const { return scheme_.factor(); }
  const Scheme<M>& scheme() const { return scheme_; }
  const Probe<M>& probe() const { return probe_; }
  X verdict() const { return verdict_; }  // a Status in each lane

  void load(const void* values, const int64_t* rows, bool will_factor = true) {
    findings_ = scheme_.load(values, rows, will_factor);
  }

  // Also solves for `x` in place, unless that is null.
  [[gnu::noinline]] void make(M* x = nullptr) {
    std::fill_n(probe_.z, matrix().size(), M{});
    const PivotExtremes<X> pivots = scheme_.factorise(probe_, x);
    verdict_ = probed_verdict(first_verdict(structure_, findings_, pivots), pivots.smallest, probe_,
                              matrix(), factor());
  }

  void make_and_store(void* buffer, const int64_t* rows, int64_t padding) {
    const LaneArrays<M> stored(buffer, size_ + 1 + padding, rows);
    scheme_.adopt(stored);
    make();
    // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
    scheme_.store(stored, verdict_ == 0);
    stored.set(size_, from_real<M>(verdict_));
    stored.from(size_ + 1).write(
        padding, [](int64_t) { return from_real<M>(status_code<X>(Status::kHasNoFactor)); });
  }

  void recall(const void* buffer, const int64_t* rows, int64_t padding) {
    const LaneArrays<M> stored(buffer, size_ + 1 + padding, rows);
    scheme_.adopt(stored);
    scheme_.recall(stored);
    verdict_ = recalled_verdict(structure_, findings_, real_part(stored.get(size_)));
  }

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
