// Moves a dense solve's vectors between the caller's buffers and lanes, a system to each lane.
#pragma once

#include "cpu/direct/columns.h"
#include "cpu/direct/job.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class V>
void read_vectors(const DirectJob& job, const int64_t* systems, V* b) {
  const int64_t n = job.plan.size(), width = job.side_by_side;
  width > 1 ? LaneColumns<V>(job.b, n, width, systems).read(b)
            : read_packs<V>({job.b, n, systems}, n, b);
}

template <class V>
void write_vectors(const DirectJob& job, const int64_t* systems, const V* x) {
  const int64_t n = job.plan.size(), width = job.side_by_side;
  width > 1 ? LaneColumns<V>(job.solutions.x, n, width, systems).write(x)
            : write_packs<V>(x, n, {job.solutions.x, n, systems});
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
