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
  std::vector<Candidate> built;
#ifdef JAX_SLA_HAS_baseline
  built.push_back({&baseline::kKernels, true});
#endif
#ifdef JAX_SLA_HAS_avx2
  built.push_back(
      {&avx2::kKernels, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")});
#endif
#ifdef JAX_SLA_HAS_avx512
  built.push_back({&avx512::kKernels, built.back().supported && __builtin_cpu_supports("avx512f") &&
                                          __builtin_cpu_supports("avx512dq") &&
                                          __builtin_cpu_supports("avx512vl")});
#endif
  if (built.front().supported) return built;
  throw std::runtime_error(
      "jax_sla was built on a processor with AVX2, which this one lacks; build it again here, or "
      "with `-C cmake.define.JAX_SLA_WIDE_KERNELS=ON`");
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
  throw std::invalid_argument("JAX_SLA_ISA is '" + ceiling + "', but this build has " + names +
                              "; unset it or use one of those");
}

}  // namespace

std::span<const LaneKernels* const> usable_kernels() {
  static const auto usable = choose();
  return usable;
}

}  // namespace jax_sla
