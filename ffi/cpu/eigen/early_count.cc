// The count by inertia that a filtered iteration makes ahead of need.
#include <cmath>
#include <utility>

#include "cpu/direct/kept/inspection.h"
#include "cpu/eigen/job.h"
#include "cpu/memory.h"

namespace jax_sla {

bool EarlyCount::suits(const FilterJob& job) const {
  // A batch keeps all threads busy and is counted in lanes. Threads share a blocked factorisation.
  return a_values && job.members == 1 && plan.storage() == Storage::kSupernodal;
}

void EarlyCount::make(DType dtype, double distance, double memory) const {
  with_dtype(dtype, [&]<class T>() {
    const Real<T> at = *static_cast<const Real<T>*>(shift) + static_cast<Real<T>>(distance);
    const int64_t size = stored_size(plan, Structure::kHermitian);
    if (1.0 * size * sizeof(T) > memory) return;
    Arena arena;
    T* const values = arena.take<T>(plan.value_count());
    for (int64_t k = 0; k < plan.value_count(); ++k) {
      values[k] = static_cast<const T*>(a_values)[k] - static_cast<const T*>(m_values)[k] * at;
    }
    const Threads alone(1, {});
    FactorTag tag{};
    DirectJob job{plan, Structure::kHermitian, dtype, BatchLayout({}, {}, 0), values};
    job.factor_to_store = {arena.take<T>(size), &tag, size};
    run_direct(job, alone, memory);
    if (tag.status != Status::kSuccess) return;  // pivoting would cost too much for a guess

    job.stored_factor = std::exchange(job.factor_to_store, {});
    int32_t negative = 0;
    Real<T> error = 0;
    inspect(job, {.negative = &negative, .error = &error}, alone, memory);
    if (std::isfinite(error)) *static_cast<Real<T>*>(cut) = at, *count = negative;
  });
}

}  // namespace jax_sla
