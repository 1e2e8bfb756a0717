// Fetches the rows that are needed next, a few cache lines at a time, while products run.
//
// The rows of one head lie too far apart for the processor to foresee them. Asking for all of them
// at once would stall it, since it tracks only a few misses.
#pragma once

#include <algorithm>

#include "core/number.h"
#include "cpu/attention/job.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

// Rows of an array, each at its own distance from `base`.
struct StoredRows {
  std::byte* base;
  const int64_t* offsets;
  int64_t count, length;
  Storage storage;
};

class Prefetcher {
 public:
  // Forgets what is left, which has been read by now.
  void restart() { next_ = count_ = lines_ = 0, current_ = {}; }

  [[gnu::noinline]] void add(const StoredRows rows) {
    const int64_t bytes = rows.length * bytes_of(rows.storage);
    const int64_t count = std::min(rows.count, kMostRuns - count_);
    Run* runs = runs_ + count_;
    for (int64_t i = 0; i < count; ++i) {
      const auto first = reinterpret_cast<uintptr_t>(rows.base + rows.offsets[i]);
      runs[i] = {first & -kLine, first + bytes};
    }
    count_ += count, lines_ += count * ((bytes + kLine - 1) / kLine);
  }

  // Spreads the lines over so many multiply-adds of vectors.
  void spread_over(int64_t work) { pace_ = (lines_ << kFraction) / std::max<int64_t>(work, 1); }

  JAX_SLA_INLINE void advance(int64_t work) {
    Run run = current_;
    for (int64_t left = 1 + (work * pace_ >> kFraction); left > 0; left -= 2) {
      if (run.first >= run.stop) [[unlikely]] {
        if (next_ == count_) break;
        run = runs_[next_++];
      }
      fetch(run.first), fetch(run.first + kLine);
      run.first += 2 * kLine;
    }
    current_ = run;
  }

 private:
  struct Run {
    uintptr_t first, stop;
  };

  static constexpr int64_t kLine = 64, kMostRuns = 1024, kFraction = 16;

  // A prefetch past the end of an array is harmless.
  JAX_SLA_INLINE static void fetch(uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }

  int64_t next_ = 0, count_ = 0, lines_ = 0, pace_ = 0;
  Run current_{}, runs_[kMostRuns];
};

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
