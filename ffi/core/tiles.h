// Cuts loops into pieces of constant size, whose sums stay in registers.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

// A tile's sums, a row of its weights and one source value fit in registers together.
template <class P>
inline constexpr int kTileColumns = kIsComplex<P> && kVectorRegisters == 16 ? 2 : 4;
template <class P>
inline constexpr int kTileRows = !kIsComplex<P> && kVectorRegisters == 32 ? 4 : 2;

// For an operand that several products share. GCC would load it again for each of them, and on
// x86 the loads would then take longer than the arithmetic.
template <class P>
JAX_SLA_INLINE P in_register(P value) {
#if defined(__AVX__)
  if constexpr (!kIsComplex<P> && kLanes<P> > 1) asm("" : "+v"(value));
#endif
  return value;
}

// Calls visit(std::integral_constant<int, count>) for 1 <= count <= kMost.
template <int kMost, class Visit>
JAX_SLA_INLINE void with_constant(int64_t count, const Visit& visit) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, visit);
  }
  visit(std::integral_constant<int, kMost>{});
}

// Calls visit(first, constant size) for pieces of kSize, and then of 1, that cover [0, count).
template <int kSize, class Visit>
JAX_SLA_INLINE void in_pieces(int64_t count, const Visit& visit) {
  int64_t first = 0;
  for (; first + kSize <= count; first += kSize) visit(first, std::integral_constant<int, kSize>{});
  for (; first < count; ++first) visit(first, std::integral_constant<int, 1>{});
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
