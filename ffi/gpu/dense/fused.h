// The checked routines for small matrices, each as one kernel. These matrices are stored by rows.
//
// A kernel finishes the members that are moderately scaled, pass every check and meet the target
// error. It declines the others, whose results are then arbitrary.
#pragma once

#include "gpu/dense/matrices.h"
#include "gpu/device.h"

namespace jax_sla::gpu {

inline constexpr int kDeclined = -1;

// An entry for each system.
template <class T>
struct Report {
  int* steps;  // of refinement, or kDeclined
  Real<T>* residual;
  Real<T>* error;
};

// Each only queues its work.
template <class T>
struct Fused {
  static void solve(Device& device, Piece<const T> a, Piece<T> b, Report<T> report);
  static void inv(Device& device, Piece<const T> a, Piece<T> inverse, Report<T> report);
  static void cholesky(Device& device, bool lower, Piece<const T> a, Piece<T> c, Report<T> report);
};

}  // namespace jax_sla::gpu
