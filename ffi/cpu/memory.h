// The workspace of the CPU's kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/memory_limit.h"

namespace jax_sla {

inline constexpr size_t kLargePage = size_t{2} << 20;

// Half of all memory, which leaves room for XLA's buffers.
inline double workspace_limit() { return 0.5 * static_cast<double>(memory_limit()); }

// Asks for large pages under a large buffer that is about to be filled, as NumPy does for its
// arrays. Faulting in small ones can take longer than a kernel that only streams through it.
void advise_large_pages(void* buffer, size_t bytes);

// Uninitialised scratch arrays, aligned for any vector, that all last as long as the arena.
class Arena {
 public:
  struct Block {
    std::byte* begin;
    size_t bytes;
  };

  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(static_cast<size_t>(count) * sizeof(T)));
  }

  // Later arrays may overlap this one, which then holds nothing while they are in use.
  template <class T>
  Arena& overlapping(T* array, int64_t count) {
    unused_ = {reinterpret_cast<std::byte*>(array), static_cast<size_t>(count) * sizeof(T)};
    return *this;
  }

 private:
  void* take_bytes(size_t bytes);

  std::vector<Block> blocks_;
  Block unused_{};
};

// One uninitialised array that can be moved. A large one comes from the arenas' pool.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : bytes_(count * sizeof(T)) {
    if (bytes_ < kLeastPooled) {
      data_ = (small_ = std::make_unique_for_overwrite<T[]>(count)).get();
    } else {
      large_ = std::make_unique<Arena>();
      data_ = large_->take<T>(count);
    }
  }

  T* data() const { return data_; }
  double bytes() const { return bytes_; }

 private:
  static constexpr size_t kLeastPooled = 1 << 20;

  size_t bytes_ = 0;
  T* data_ = nullptr;
  std::unique_ptr<T[]> small_;
  std::unique_ptr<Arena> large_;
};

// An arena that begins on the stack, since a small batch takes no longer than locking the pool.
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
