// Annotations for the functions that a GPU runs too. Those that are constexpr need none.
//
// On a GPU every call is inlined. Otherwise an object whose address a call takes would live in each
// thread's stack, and the stacks of a thread block together are far larger than the cache.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define JAX_SLA_ANYWHERE [[gnu::always_inline]] __host__ __device__ inline
#define JAX_SLA_INLINE JAX_SLA_ANYWHERE
#define JAX_SLA_OUTLINED JAX_SLA_ANYWHERE
#define JAX_SLA_ON_GPU true
#else
#define JAX_SLA_ANYWHERE
#define JAX_SLA_INLINE [[gnu::always_inline]] inline
#define JAX_SLA_OUTLINED [[gnu::noinline]]
#endif

// For a lambda in a hot loop. GCC would not inline one that is long, or is called twice.
#define JAX_SLA_INLINED __attribute__((always_inline))

#ifndef JAX_SLA_ON_GPU
#define JAX_SLA_ON_GPU false
#endif
