// Steps are claimed in an order that respects their needs, so whatever one waits for is under way.
// The waits are far shorter than waking a thread, so they spin.
#include "cpu/direct/single/task_graph.h"

#include <atomic>
#include <thread>
#include <vector>

namespace jax_sla {

void run_sweep_tasks(const Plan& plan, std::span<const SweepTask> tasks, const Threads& threads,
                     int workers, const std::function<void(int, const SweepTask&, bool)>& step) {
  constexpr int kSpinsBeforeYielding = 1 << 14;
  const int64_t count = std::ssize(tasks);
  std::vector<std::atomic<int>> steps_done(count);
  std::atomic<int64_t> claimed{0};
  const auto wait_for = [&](int64_t task, int steps) {
    for (int spins = 0; steps_done[task].load(std::memory_order_acquire) < steps;) {
      spins < kSpinsBeforeYielding ? void(++spins) : std::this_thread::yield();
    }
  };
  threads.for_each(workers, workers, [&](int worker, int64_t) {
    for (int64_t turn; (turn = claimed.fetch_add(1, std::memory_order_relaxed)) < 2 * count;) {
      const bool is_forward = turn < count;
      const int64_t index = is_forward ? turn : 2 * count - 1 - turn;
      const SweepTask* task = &tasks[index];
      if (is_forward) {
        for (int32_t k = task->first_spill; k < task[1].first_spill; ++k) {
          wait_for(plan.spills[k].task, 1);
        }
      } else {
        wait_for(index, 1);
        for (int32_t k = task->first_updated; k < task[1].first_updated; ++k) {
          wait_for(plan.updated_tasks[k], 2);
        }
      }
      step(worker, *task, is_forward);
      steps_done[index].store(is_forward ? 1 : 2, std::memory_order_release);
    }
  });
}

}  // namespace jax_sla
