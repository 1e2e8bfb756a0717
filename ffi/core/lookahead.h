// Overlaps memory traffic with arithmetic. A group of small matrices spends a quarter of its time
// waiting for its input and output unless they are fetched, a little at a time, while it computes.
#pragma once

#include <cstdint>

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// It only gives prefetch hints and never reads an address, so an invalid one does no harm.
class Lookahead {
 public:
  // The empty `asm` hides where the address came from. Otherwise GCC looks it up again inside the
  // caller's loops, by a call that spills every vector register.
  static Lookahead& of_this_thread() {
    static constinit thread_local Lookahead instance;
    Lookahead* address = &instance;
    asm("" : "+r"(address));
    return *address;
  }

  void clear() { next_ = count_ = 0; }

  // Adds `bytes` from `offset` on, unless they would push the working set out of the cache.
  void expect(const void* buffer, int64_t offset, int64_t bytes) {
    if (!buffer || bytes > kMostBytes || count_ == kMostRanges) return;
    const uintptr_t begin = reinterpret_cast<uintptr_t>(buffer) + offset;
    ranges_[count_++] = {begin, begin + bytes};
  }

  // Call it every few hundred cycles.
  JAX_SLA_INLINE void advance() {
    if (next_ == count_) return;
    Range& range = ranges_[next_];
    for (int line = 0; line < kLines; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(range.begin + 64 * line), 0, 2);
    }
    next_ += (range.begin += 64 * kLines) >= range.end;
  }

 private:
  static constexpr int kLines = 8, kMostRanges = 3;
  static constexpr int64_t kMostBytes = 160 << 10;

  struct Range {
    uintptr_t begin, end;
  };
  Range ranges_[kMostRanges] = {};
  int next_ = 0, count_ = 0;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
