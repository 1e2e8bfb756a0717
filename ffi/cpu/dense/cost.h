// What dense work costs in lanes and in LAPACK, which decides the crossover between them.
#pragma once

#include <string>

#include "core/dtype.h"
#include "cpu/dense/lapack_threads.h"

namespace jax_sla {

// For one matrix.
struct DenseWork {
  DType dtype;
  double steps, multiply_adds;
  double entries;  // of working memory
};

// "lanes", "lapack" or nothing, from JAX_SLA_DENSE. Any other value throws std::invalid_argument.
const std::string& forced_dense_kernels();

// Nanoseconds on one thread, for a full group or for one matrix. Kernels that are not the forced
// ones get a huge time, so they run only where the others cannot.
double lanes_time(const DenseWork& work, int vector_bytes);
double lapack_time(const DenseWork& work);

// How `tasks` pieces of such work share `threads` threads: ours, or else LAPACK's own.
struct LapackShare {
  int workers;
  LapackTurn::Kind turn;
  double speed = 1;  // of one task, from LAPACK's threads
};
LapackShare share_lapack(const DenseWork& work, double tasks, int threads);

}  // namespace jax_sla
