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

// Only launches kernels, with everything else in their arguments, so it can be captured in a graph.
template <class Index>
void move_ranges(Stream stream, std::span<const CopyLeaf> leaves, CheckedEntries<Index> entries,
                 bool writes_a);

}  // namespace jax_sla::gpu
