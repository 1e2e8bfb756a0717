#pragma once

#include <span>

#include "core/copy.h"
#include "cpu/threads.h"

namespace jax_sla {

template <class Index>
struct CopyJob {
  std::span<const CopyLeaf> leaves;
  CopyEntries<Index> entries;
  CopyBounds bounds;
  bool writes_a;
  int32_t* first_invalid;  // a result for each member

  // Sets `first_invalid`.
  void check(const Threads& threads) const;

  // Moves the rows of the valid members, and fills the others with NaN where a leaf asks for it.
  void run(const Threads& threads) const;
};

}  // namespace jax_sla
