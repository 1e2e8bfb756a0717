// Brings matrices from JAX's arrays into lanes, scaled and with their preconditioner.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "core/krylov/loading.h"
#include "cpu/interleave.h"
#include "cpu/krylov/job.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The row of a buffer that each lane holds.
template <class P>
using LaneRows = std::array<int64_t, kLanes<P>>;

inline bool has_duplicates(const RowPlan& plan) {
  std::vector<char> is_filled(plan.entry_count());
  return std::ranges::any_of(plan.slots,
                             [&](int32_t slot) { return std::exchange(is_filled[slot], 1); });
}

template <class P>
class Loader {
 public:
  ScaledSystem<P> system;

  Loader(const KrylovJob& job, Arena& arena)
      : system(job.plan, job.options, job.transpose, arena), job_(job) {
    system.take_the_rest(has_duplicates(job.plan), arena);
  }

  // Makes these the current matrices, and returns whether they still have to be loaded.
  bool turns_to(const LaneRows<P>& matrices) {
    return std::exchange(loaded_, matrices) != matrices;
  }

  void load(const CpuTeam& team, Mask<P> scalable) {
    read_values(team);
    system.scale(team, scalable);
    job_.stored_state ? recall_state(team) : system.preconditioner.set_up(team);
  }

 private:
  void read_values(const CpuTeam& team) const {
    const RowPlan& plan = job_.plan;
    const int64_t entries = plan.entry_count();
    const auto entry_of = [slots = plan.slots.data(), mirror = plan.mirror.data(),
                           transpose = job_.transpose](int64_t k) {
      return transpose ? mirror[slots[k]] : slots[k];
    };
    const LaneArrays<P> given(job_.values, plan.value_count(), loaded_->data());
    P *values = system.matrix.values, *lost = system.matrix.lost;
    if (lost || plan.value_count() < entries) set_to_zero(team, entries, values);
    if (!lost) {
      return given.read(plan.value_count(),
                        [=](int64_t k, P value) { values[entry_of(k)] = value; });
    }
    set_to_zero(team, entries, lost);
    given.read(plan.value_count(), [=](int64_t k, P value) {
      const int32_t at = entry_of(k);
      add_duplicate(values[at], lost[at], value);
    });
  }

  void recall_state(const CpuTeam& team) const {
    const Preconditioner<P>& preconditioner = system.preconditioner;
    const int64_t size = preconditioner.state_size();
    const LaneArrays<P> stored(job_.stored_state, size, loaded_->data());
    if (job_.transpose) {
      preconditioner.recall_transposed(team, job_.plan, [&](int64_t k) { return stored.get(k); });
    } else {
      read_packs(stored, size, preconditioner.state());
    }
    preconditioner.convert_diagonal(team, false);
  }

  const KrylovJob& job_;
  std::optional<LaneRows<P>> loaded_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
