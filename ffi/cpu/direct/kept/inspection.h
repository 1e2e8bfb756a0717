// Reads the inertia, or the triangle G of A = G G^H, from the stored factors of Hermitian matrices.
#pragma once

#include "cpu/direct/job.h"

namespace jax_sla {

// For each member of the job. Exactly one of the first two is wanted.
struct Inspection {
  int32_t* negative = nullptr;  // the number of negative eigenvalues
  void* triangle = nullptr;     // a `CholeskyTriangle`; the identity if there is none
  void* error = nullptr;        // of the factor F that was read: the spectral radius of I - F^-1 A
};

// A stored factor that is not accurate enough is made again in double precision, and for an inertia
// then with pivoting. If nothing helps, the error is large or infinite.
void inspect(const DirectJob& job, const Inspection& out, const Threads& threads, double memory);

}  // namespace jax_sla
