// The pool of mapped pages behind every `Arena`.
#include "cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(begin, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(begin, bytes)
#endif

namespace jax_sla {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kModestBytes = size_t{256} << 20;

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Faulting in fresh pages can cost as much as the factorisation that fills them, so a bounded
// amount of scratch memory is kept between calls. Its contents are never read again. More than a
// modest amount is kept only while the same sizes come back.
class BlockPool {
 public:
  Arena::Block acquire(size_t bytes) {
    bytes = round_up(bytes, kLargePage);
    {
      const std::lock_guard lock(mutex_);
      const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                      [&](Arena::Block block) { return block.bytes == bytes; });
      if (found != idle_.rend()) {
        const Arena::Block block = *found;
        idle_.erase(std::next(found).base());
        idle_bytes_ -= bytes;
        return block;
      }
      trim_to(kModestBytes);
    }
    return map(bytes);
  }

  void release(Arena::Block block) {
    const size_t most = std::clamp<size_t>(memory_limit() / 16, kModestBytes, 8 * kModestBytes);
    if (block.bytes > most) return unmap(block);
    const std::lock_guard lock(mutex_);
    idle_.push_back(block);
    idle_bytes_ += block.bytes;
    trim_to(most);
  }

 private:
  void trim_to(size_t bytes) {
    for (; idle_bytes_ > bytes; idle_.pop_front()) {
      idle_bytes_ -= idle_.front().bytes;
      unmap(idle_.front());
    }
  }

  // Maps a page more than asked for, and trims both ends to start on a large page.
  static Arena::Block map(size_t bytes) {
    void* mapped = mmap(nullptr, bytes + kLargePage, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    const auto address = reinterpret_cast<uintptr_t>(mapped);
    const size_t before = round_up(address, kLargePage) - address;
    std::byte* begin = static_cast<std::byte*>(mapped) + before;
    if (before > 0) munmap(mapped, before);
    munmap(begin + bytes, kLargePage - before);
#ifdef MADV_HUGEPAGE
    // Only for memory that is reused: a virtual machine can be slow to supply a fresh large page.
    madvise(begin, bytes, MADV_HUGEPAGE);
#endif
    return {begin, bytes};
  }

  static void unmap(Arena::Block block) { munmap(block.begin, block.bytes); }

  std::mutex mutex_;
  std::deque<Arena::Block> idle_;  // oldest first
  size_t idle_bytes_ = 0;
};

// Never destroyed, since a solve may still be running while the process exits.
BlockPool& pool() {
  static BlockPool* const instance = new BlockPool;
  return *instance;
}

}  // namespace

void advise_large_pages([[maybe_unused]] void* buffer, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kLargePage) return;
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t first = round_up(address, kLargePage);
  madvise(reinterpret_cast<void*>(first), (address + bytes - first) / kLargePage * kLargePage,
          MADV_HUGEPAGE);
#endif
}

Arena::Arena() = default;

Arena::~Arena() {
  for (Block block : blocks_) {
    ASAN_UNPOISON_MEMORY_REGION(block.begin, block.bytes);
    pool().release(block);
  }
}

void* Arena::take_bytes(size_t bytes) {
  // The extra line keeps arrays of equal length from sharing cache sets.
  const size_t padded = round_up(bytes, kCacheLine) + kCacheLine;
  if (padded > unused_.bytes) {
    blocks_.reserve(blocks_.size() + 1);
    unused_ = blocks_.emplace_back(pool().acquire(padded));
    ASAN_POISON_MEMORY_REGION(unused_.begin, unused_.bytes);
  }
  std::byte* taken = unused_.begin;
  unused_ = {taken + padded, unused_.bytes - padded};
  ASAN_UNPOISON_MEMORY_REGION(taken, bytes);
  return taken;
}

}  // namespace jax_sla
