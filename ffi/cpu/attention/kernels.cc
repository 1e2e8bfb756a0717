// Runs the tasks of a pass. It is compiled once for each instruction set.
#include "cpu/attention/kernels.h"

#include "cpu/attention/backward.h"
#include "cpu/attention/forward.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {
namespace {

template <class Pass>
void run_pass(const Job& job, const Schedule& schedule, const Threads& threads) {
  int64_t most_strips = 1;
  for (const Task& task : schedule.tasks) {
    most_strips = std::max(most_strips, Pass::strips_of(job, task));
  }
  Turns turns(schedule);
  // Tasks are claimed one by one, so whatever a task waits for has begun.
  std::atomic<size_t> claimed{0};
  threads.for_each(schedule.workers, schedule.workers, [&](int, int64_t) {
    Pass pass(job, most_strips, turns);
    for (size_t next; (next = claimed++) < schedule.tasks.size();) pass.run(schedule.tasks[next]);
  });
}

template <class T>
void run_in(const Job& job, const Schedule& schedule, const Threads& threads) {
  (job.is_backward ? run_pass<Backward<T>> : run_pass<Forward<T>>)(job, schedule, threads);
}

}  // namespace

void run_tasks(const Job& job, const Schedule& schedule, const Threads& threads) {
  (job.is_double ? run_in<double> : run_in<float>)(job, schedule, threads);
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
