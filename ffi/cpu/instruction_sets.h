// The kernels of each instruction set, among which a schedule chooses at run time.
#pragma once

#include <span>

namespace jax_sla {

namespace attention {
struct Job;
struct Schedule;
}  // namespace attention
struct DenseJob;
struct DenseSchedule;
struct DirectJob;
struct DirectSchedule;
struct FilterJob;
struct MeasureJob;
struct PreciseRows;
struct KrylovJob;
struct KrylovSchedule;
struct OneSolve;
template <class T>
struct PanelKernels;
class Threads;

// The kernels compiled for one instruction set.
struct LaneKernels {
  const char* name;
  int vector_bytes;
  void (*run_direct)(const DirectJob&, const DirectSchedule&, const Threads&);
  void (*solve_one)(const OneSolve&, const Threads&, int workers);
  void (*run_filter)(const FilterJob&, const Threads&, int workers, int helpers);
  void (*run_measure)(const MeasureJob&, const Threads&, int workers, int helpers);
  void (*refine_rows)(const PreciseRows&);
  void (*run_dense)(const DenseJob&, const DenseSchedule&, const Threads&);
  void (*run_krylov)(const KrylovJob&, const KrylovSchedule&, const Threads&);
  void (*run_attention)(const attention::Job&, const attention::Schedule&, const Threads&);
  const PanelKernels<float>* float_panels;
  const PanelKernels<double>* double_panels;
};

template <class Schedule>
struct Scheduled {
  const LaneKernels* kernels;
  Schedule schedule;
};

// Those that this processor runs, narrowest first, up to the one that JAX_SLA_ISA names. Throws
// std::invalid_argument for an unknown name.
std::span<const LaneKernels* const> usable_kernels();

// Those to choose among for lanes. Narrower vectors suit small batches, but SSE2 has no fused
// multiply-add, so it is a last resort.
inline std::span<const LaneKernels* const> preferred_kernels() {
  const auto usable = usable_kernels();
  return usable.subspan(usable.size() > 1 && usable.front()->vector_bytes == 16);
}

}  // namespace jax_sla
