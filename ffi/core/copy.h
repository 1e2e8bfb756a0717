// A batch of range copies, as the CPU's and the GPU's kernels are given it.
//
// An entry names `length` rows in each of two buffers, a and b. The first `exchanged` of them trade
// places, and the rest are copied from a to b. So a plain copy exchanges none.
#pragma once

#include <cstdint>

namespace jax_sla {

// Each field holds `count` entries for every member of a vmap.
template <class Index>
struct CopyEntries {
  const Index *a_starts, *b_starts, *lengths, *exchanged;
  const int32_t* sources;  // for each member, the member of a that it uses
  int64_t members, count;
};

// One array of a pytree, and its partner. They are the same array for moves within it.
struct CopyLeaf {
  char *a, *b;
  int64_t a_bytes, b_bytes;  // of one member
  int64_t row_bytes;
  int nan_byte;  // repeated, it makes NaN; or -1 if an invalid batch leaves the arrays as they are
};

struct CopyBounds {
  int64_t a_rows, b_rows;
  bool is_one_buffer;
};

}  // namespace jax_sla
