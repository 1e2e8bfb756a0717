// The kernels for eigenproblems. They are compiled once for each instruction set.
#include <optional>

#include "cpu/eigen/filtered_iteration.h"
#include "cpu/eigen/measures.h"
#include "cpu/lane_kernels.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

template <template <class> class Worker>
void run_members(const auto& job, const Threads& threads, int workers, int helpers) {
  with_dtype(job.dtype, [&]<class T>() {
    std::vector<std::optional<Worker<T>>> states(workers);
    threads.for_each(workers, job.members, [&](int worker, int64_t member) {
      if (!states[worker]) states[worker].emplace(job, threads, helpers);
      states[worker]->run(member);
    });
  });
}

}  // namespace

void run_filter(const FilterJob& job, const Threads& threads, int workers, int helpers) {
  run_members<FilteredIteration>(job, threads, workers, helpers);
}

void run_measure(const MeasureJob& job, const Threads& threads, int workers, int helpers) {
  run_members<Measures>(job, threads, workers, helpers);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
