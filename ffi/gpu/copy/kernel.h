// Launches a batch of range copies whose entries XLA has already checked.
#pragma once

#include <span>

#include "core/copy.h"
#include "gpu/vendor.h"

namespace jax_sla::gpu {

// All in device memory.
template <class Index>
struct CheckedEntries : CopyEntries<Index> {
  const Index* ends;             // for each member, the running sum of the lengths
  const int32_t* first_invalid;  // for each member
};

struct OnFailure {
  CopyBounds bounds;
  Marked marked;
  bool warns;  // by a line on standard output, which needs no help from the host
};

// Only launches kernels, with everything else in their arguments, so it can be captured in a graph.
template <class Index>
void move_ranges(Stream stream, std::span<const CopyLeaf> leaves, CheckedEntries<Index> entries,
                 OnFailure on_failure);

}  // namespace jax_sla::gpu
