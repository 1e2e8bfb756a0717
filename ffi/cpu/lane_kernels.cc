// Compiled once for each instruction set, with JAX_SLA_TARGET naming its namespace.
#include "cpu/direct/static_solver.h"
#include "cpu/instruction_sets.h"
#include "cpu/krylov/kernels.h"
#include "cpu/target.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

extern const LaneKernels kKernels = {kTargetName, kVectorBytes, &run_static_pivots<kVectorBytes>,
                                     &run_krylov_groups};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
