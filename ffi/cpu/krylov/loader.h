// Brings matrices from JAX's arrays into lanes, normalised and with their preconditioner.
#pragma once

#include <array>
#include <optional>

#include "core/krylov/loading.h"
#include "cpu/interleave.h"
#include "cpu/krylov/job.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// The row of a buffer that each lane holds.
template <class P>
using LaneRows = std::array<int64_t, kLanes<P>>;

template <class P>
class Loader {
 public:
  const System<P> system;
  Real<P> scale{};  // which the matrices have been multiplied by

  Loader(const KrylovJob& job, Arena& arena)
      : system(make_system<P>(job.plan, job.options, job.transpose, arena)), job_(job) {}

  // Returns false if these matrices are there already, as when right-hand sides share them.
  bool load(const CpuTeam& team, const LaneRows<P>& matrices) {
    if (loaded_ == matrices) return false;
    loaded_ = matrices;
    const RowPlan& plan = job_.plan;
    const int64_t entries = plan.entry_count();
    const int32_t *slots = plan.slots.data(), *mirror = plan.mirror.data();
    const bool transpose = job_.transpose;
    P* values = system.matrix.values;
    set_to_zero(team, entries, values);
    LaneArrays<P>(job_.values, plan.value_count(), matrices.data())
        .read(plan.value_count(), [=](int64_t k, P value) {
          P& entry = values[transpose ? mirror[slots[k]] : slots[k]];
          entry = entry + value;
        });
    scale = finish_loading(team, plan, job_.options, transpose, system);
    job_.stored_state ? recall_state(team, matrices) : system.preconditioner.set_up(team);
    return true;
  }

 private:
  void recall_state(const CpuTeam& team, const LaneRows<P>& matrices) const {
    const Preconditioner<P>& preconditioner = system.preconditioner;
    const int64_t size = preconditioner.state_size();
    const LaneArrays<P> stored(job_.stored_state, size, matrices.data());
    if (!job_.transpose) return read_packs(stored, size, preconditioner.state());
    preconditioner.recall_transposed(team, job_.plan, [&](int64_t k) { return stored.get(k); });
  }

  const KrylovJob& job_;
  std::optional<LaneRows<P>> loaded_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
