// The dense routines of the vendor's libraries: `nvidia.cc` or `amd.cc`.
#pragma once

#include "gpu/dense/matrices.h"
#include "gpu/device.h"

namespace jax_sla::gpu {

// The libraries map members and right-hand sides to a grid's axes, which end at 65,535, or to a
// thread block's threads, which end at 1,024. Some give wrong answers beyond that, not errors.
inline constexpr int64_t kMostBlocks = 65535, kMostThreads = 1024;

// Each has the meaning that it has in LAPACK, for every member of a piece, which is not empty.
// Pivots count from 1. They, `tau` and `info` have no gaps between members.
template <class T>
struct Library {
  static void getrf(Device& device, Piece<T> a, int* pivots, int* info);
  static void getrs(Device& device, Operation operation, Piece<const T> lu, int* pivots,
                    Piece<T> b);
  static void getri(Device& device, Piece<const T> lu, int* pivots, Piece<T> inverse);

  // Factors the lower triangle, and may overwrite the upper one.
  static void potrf(Device& device, Piece<T> a, int* info);
  static void potrs(Device& device, bool lower, Piece<const T> c, Piece<T> b);
  static void trsm(Device& device, Triangle triangle, Operation operation, Piece<const T> a,
                   Piece<T> b);

  static void geqrf(Device& device, Piece<T> a, T* tau);
#if defined(JAX_SLA_ROCM)
  static void gerqf(Device& device, Piece<T> a, T* tau);
#endif

  // No vendor has these for a batch, so the piece has one member. They may overwrite `tau`, and
  // `reflectors`, which has as many rows as `c`.
  static void orgqr(Device& device, int reflector_count, T* tau, Piece<T> q);
  static void ormqr(Device& device, bool adjoint, int reflector_count, T* reflectors, T* tau,
                    Piece<T> c);
};

}  // namespace jax_sla::gpu
