// Runs the two sweeps of one stage as the plan's tasks, each as soon as those that it needs are
// done.
#pragma once

#include <functional>

#include "core/analysis/plan.h"
#include "cpu/threads.h"

namespace jax_sla {

// Calls step(worker, task, is_forward) twice for each task. A forward step follows those that spill
// into it, and a backward step follows those of the tasks that it has updated. `step` cannot throw.
void run_sweep_tasks(const Plan& plan, std::span<const SweepTask> tasks, const Threads& threads,
                     int workers, const std::function<void(int, const SweepTask&, bool)>& step);

}  // namespace jax_sla
