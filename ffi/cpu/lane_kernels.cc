// Compiled once for each instruction set, with JAX_SLA_TARGET naming its namespace.
#include "cpu/direct/static_solver.h"
#include "cpu/instruction_sets.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr char kName[] = "avx512";
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
constexpr char kName[] = "avx2";
#elif defined(__x86_64__)
constexpr int kVectorBytes = 16;
constexpr char kName[] = "sse2";
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16;
constexpr char kName[] = "neon";
#else
constexpr int kVectorBytes = 16;
constexpr char kName[] = "portable";
#endif

extern const LaneKernels kKernels = {kName, kVectorBytes, &run_static_pivots<kVectorBytes>};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
