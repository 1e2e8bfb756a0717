#pragma once

#include <span>

namespace jax_sla {

struct DirectJob;
struct DirectSchedule;
struct KrylovJob;
struct KrylovSchedule;
class Threads;

// The kernels compiled for one instruction set.
struct LaneKernels {
  const char* name;
  int vector_bytes;
  void (*run_direct)(const DirectJob&, const DirectSchedule&, const Threads&);
  void (*run_krylov)(const KrylovJob&, const KrylovSchedule&, const Threads&);
};

// Those that this processor runs, narrowest first, up to the one that JAX_SLA_ISA names. Throws
// std::invalid_argument for an unknown name.
std::span<const LaneKernels* const> usable_kernels();

}  // namespace jax_sla
