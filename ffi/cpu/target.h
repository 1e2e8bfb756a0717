// The instruction set that this file is being compiled for.
#pragma once

#include "core/number.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr char kTargetName[] = "avx512";
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
constexpr char kTargetName[] = "avx2";
#elif defined(__x86_64__)
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "sse2";
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "neon";
#else
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "portable";
#endif

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
