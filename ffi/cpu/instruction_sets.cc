// Finds the instruction sets that this processor supports.
#include "cpu/instruction_sets.h"

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace jax_sla {

namespace baseline {
extern const LaneKernels kKernels;
}
namespace avx2 {
extern const LaneKernels kKernels;
}
namespace avx512 {
extern const LaneKernels kKernels;
}

namespace {

struct Candidate {
  const LaneKernels* kernels;
  bool supported;
};

// The features tested here are those that CMakeLists.txt turns on.
std::vector<Candidate> candidates() {
#ifdef JAX_SLA_HAS_AVX
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return {
      {&baseline::kKernels, true}, {&avx2::kKernels, has_avx2}, {&avx512::kKernels, has_avx512}};
#else
  return {{&baseline::kKernels, true}};
#endif
}

std::vector<const LaneKernels*> choose() {
  const char* setting = std::getenv("JAX_SLA_ISA");
  const std::string ceiling = setting ? setting : "";
  std::vector<const LaneKernels*> usable;
  std::string names;
  for (const auto [kernels, supported] : candidates()) {
    if (supported) usable.push_back(kernels);
    if (ceiling == kernels->name) return usable;
    names += (names.empty() ? "" : ", ") + std::string(kernels->name);
  }
  if (ceiling.empty()) return usable;
  throw std::invalid_argument("JAX_SLA_ISA is '" + ceiling + "'; unset it or use one of " + names);
}

}  // namespace

std::span<const LaneKernels* const> usable_kernels() {
  static const auto usable = choose();
  return usable;
}

}  // namespace jax_sla
