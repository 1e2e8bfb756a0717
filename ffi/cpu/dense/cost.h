// What dense work costs in lanes and in LAPACK, which decides the crossover between them.
#pragma once

#include <cstdint>

#include "cpu/dense/lapack_threads.h"
#include "cpu/dtype.h"

namespace jax_sla {

// For one matrix.
struct DenseWork {
  DType dtype;
  double steps, multiply_adds;
  double entries;  // of working memory
};

// Nanoseconds on one thread, for a full group or for one matrix. Infinite for the kind of kernel
// that JAX_SLA_DENSE rules out; an unknown value of that throws std::invalid_argument.
double lanes_time(const DenseWork& work, int vector_bytes);
double lapack_time(const DenseWork& work);

// How `tasks` pieces of such work share `threads` threads: ours, or else LAPACK's own.
struct LapackShare {
  int workers;
  LapackTurn::Kind turn;
};
LapackShare share_lapack(const DenseWork& work, double tasks, int threads);

}  // namespace jax_sla
