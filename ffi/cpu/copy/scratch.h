#pragma once

#include "cpu/memory.h"

namespace jax_sla {

// An arena that begins on the stack. A small batch takes about as long as the pool's lock.
class Scratch {
 public:
  template <class T>
  T* take(int64_t count) {
    const size_t words = (count * sizeof(T) + kWord - 1) / kWord;
    if (words * kWord > sizeof local_ - used_) return arena_.take<T>(count);
    T* taken = reinterpret_cast<T*>(local_ + used_);
    used_ += words * kWord;
    return taken;
  }

 private:
  static constexpr size_t kWord = alignof(int64_t);
  alignas(kWord) std::byte local_[16384];
  size_t used_ = 0;
  Arena arena_;
};

}  // namespace jax_sla
