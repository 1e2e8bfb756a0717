// A batch of range copies on the CPU.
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
  int32_t* first_invalid;  // a result for each member
  bool permutes = false;   // then there is one buffer, and its sources may overlap destinations

  // Sets `first_invalid`.
  void check(const Threads& threads) const;

  // Moves the rows of the valid members.
  void run(const Threads& threads) const;

  // Marks rows of an invalid member, and returns whether there were any.
  bool mark(int64_t member, Marked marked) const;

 private:
  void run_staged(const Threads& threads) const;
};

}  // namespace jax_sla
