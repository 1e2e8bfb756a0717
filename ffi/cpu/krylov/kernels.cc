// Compiled once for each instruction set, with JAX_SLA_TARGET naming its namespace.
#include "cpu/krylov/kernels.h"

#include "cpu/krylov/group_solver.h"
#include "cpu/target.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

void run_krylov_groups(const KrylovJob& job, const KrylovSchedule& schedule,
                       const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    // A single lane gains nothing from AVX-512, so it is left to the narrower sets.
    if constexpr (kVectorBytes < 64) {
      if (!schedule.uses_lanes) return solve_groups<T>(job, schedule, threads);
    }
    solve_groups<Pack<T, kVectorBytes / sizeof(Float<T>)>>(job, schedule, threads);
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
