#pragma once

#include <algorithm>
#include <exception>
#include <list>
#include <map>
#include <mutex>

#include "core/thread_block/stages.h"
#include "gpu/vendor.h"

namespace jax_sla::gpu {

// All that a library's analysis depends on. It also stays with one stream, since work that is still
// queued may use its memory.
struct AnalysisKey {
  Stream stream;
  uint64_t pattern;
  DType dtype;
  Structure structure;
  int64_t members, columns;
  const void* tables = nullptr;  // if the library remembers where they are

  bool operator==(const AnalysisKey&) const = default;
};

// An analysis on loan to one call, which makes it if it is new. Each device keeps the few that were
// returned last. One whose call has failed is in an unknown state, and is destroyed.
template <class Analysis>
class CachedAnalysis {
 public:
  static constexpr size_t kMostKept = 4;

  explicit CachedAnalysis(const AnalysisKey& key) {
    const int device = current_device();
    const std::lock_guard lock(cache().mutex);
    idle_ = &cache().idle[device];
    const auto found = std::ranges::find(*idle_, key, &Entry::key);
    if (found != idle_->end()) {
      held_.splice(held_.begin(), *idle_, found);
    } else {
      held_.emplace_back().key = key;
    }
  }
  CachedAnalysis(const CachedAnalysis&) = delete;
  CachedAnalysis& operator=(const CachedAnalysis&) = delete;

  // What is left in `held_` is destroyed after the lock is released.
  ~CachedAnalysis() {
    if (std::uncaught_exceptions() > 0) return;
    const std::lock_guard lock(cache().mutex);
    idle_->splice(idle_->begin(), held_);
    if (idle_->size() > kMostKept) held_.splice(held_.begin(), *idle_, std::prev(idle_->end()));
  }

  static void forget_all() {
    const int device = current_device();
    std::list<Entry> forgotten;
    const std::lock_guard lock(cache().mutex);
    forgotten.swap(cache().idle[device]);
  }

  Analysis* operator->() { return &held_.front().analysis; }

 private:
  struct Entry {
    AnalysisKey key;
    Analysis analysis;
  };
  struct Cache {
    std::mutex mutex;
    std::map<int, std::list<Entry>> idle;
  };

  // Never destroyed: at exit the driver may have shut down first.
  static Cache& cache() {
    static Cache& instance = *new Cache;
    return instance;
  }

  std::list<Entry>* idle_;
  std::list<Entry> held_;
};

}  // namespace jax_sla::gpu
