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
  char mark;  // the byte that fills the destinations of an invalid batch; if it can, it makes NaN
};

// Which rows an invalid batch marks.
enum class Marked : int64_t { kNothing, kDestinations, kAllOfB };

struct CopyBounds {
  int64_t a_rows, b_rows;
  bool is_one_buffer;
};

struct RowRange {
  int64_t start, stop;
};

// The part of a range that lies inside a buffer of so many rows. No input makes it overflow.
constexpr RowRange clipped(int64_t start, int64_t length, int64_t rows) {
  if (start < 0 && length > 0) length += start, start = 0;
  if (length <= 0 || start >= rows) return {0, 0};
  return {start, length < rows - start ? start + length : rows};
}

// The rows of a, or of b, that entry k would write.
template <class Index>
constexpr RowRange destination(const CopyEntries<Index>& entries, int64_t k,
                               const CopyBounds& bounds, bool in_a) {
  const Index length = entries.lengths[k], exchanged = entries.exchanged[k];
  return in_a ? clipped(entries.a_starts[k], exchanged < length ? exchanged : length, bounds.a_rows)
              : clipped(entries.b_starts[k], length, bounds.b_rows);
}

}  // namespace jax_sla
