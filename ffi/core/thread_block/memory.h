// Lays out a thread block's arrays. Each goes to the near (shared) memory if there is still room,
// and else to the far (global) one. The host runs the same code without addresses to measure them.
#pragma once

#include <cstdint>

#include "core/anywhere.h"

namespace jax_sla {

// One lane's array. Entry i of all lanes lies side by side, so that their threads' loads coalesce.
template <class T>
struct Strided {
  T* first;
  int lane_bits;

  JAX_SLA_INLINE T& operator[](int64_t i) const { return first[i << lane_bits]; }
};

struct Region {
  uintptr_t start = 0;
  int64_t capacity = 0, used = 0;
};

struct ThreadBlockMemory {
  static constexpr int64_t kAlignment = 16;

  Region near, far;
  int lane_bits = 0, lane = 0;
  int64_t longest = 0;  // of the arrays

  template <class T>
  JAX_SLA_ANYWHERE T* take(int64_t count) {
    const int64_t bytes = (count * int64_t{sizeof(T)} + kAlignment - 1) & -kAlignment;
    const bool is_near = near.used + bytes <= near.capacity;
    const uintptr_t address = is_near ? near.start + near.used : far.start + far.used;
    near.used += is_near ? bytes : 0, far.used += is_near ? 0 : bytes;
    longest = count > longest ? count : longest;
    return reinterpret_cast<T*>(address);
  }
};

// The same memory, with room for every lane in each array.
struct Interleaved {
  ThreadBlockMemory& memory;

  template <class T>
  JAX_SLA_ANYWHERE Strided<T> take(int64_t count) {
    return {memory.take<T>(count << memory.lane_bits) + memory.lane, memory.lane_bits};
  }
};

}  // namespace jax_sla
