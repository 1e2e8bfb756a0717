// A pool for each device of objects that are slow to make: library handles and sparse analyses.
#pragma once

#include <algorithm>
#include <exception>
#include <list>
#include <map>
#include <mutex>

#include "gpu/vendor.h"

namespace jax_sla::gpu {

// Lends one call an idle item with this key, or else an empty one for the call to fill. The pool
// keeps the `kMostKept` items that came back last. Unless an item `kSurvivesFailure`, a call that
// throws leaves it in an unknown state, and it is destroyed.
template <class Key, class Item, size_t kMostKept, bool kSurvivesFailure>
class Loan {
 public:
  explicit Loan(const Key& key) {
    const int device = current_device();
    const std::lock_guard lock(pool().mutex);
    idle_ = &pool().idle[device];
    const auto found = std::ranges::find(*idle_, key, &Entry::key);
    if (found != idle_->end()) {
      held_.splice(held_.begin(), *idle_, found);
    } else {
      held_.emplace_back().key = key;
    }
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  // What is left in `held_` is destroyed after the lock is released.
  ~Loan() {
    if (!kSurvivesFailure && std::uncaught_exceptions() > 0) return;
    const std::lock_guard lock(pool().mutex);
    idle_->splice(idle_->begin(), held_);
    if (idle_->size() > kMostKept) held_.splice(held_.begin(), *idle_, std::prev(idle_->end()));
  }

  // Destroys the idle items of the current device.
  static void forget_all() {
    const int device = current_device();
    std::list<Entry> forgotten;
    const std::lock_guard lock(pool().mutex);
    forgotten.swap(pool().idle[device]);
  }

  Item& operator*() const { return held_.front().item; }
  Item* operator->() const { return &**this; }

 private:
  struct Entry {
    Key key;
    mutable Item item;
  };
  struct Pool {
    std::mutex mutex;
    std::map<int, std::list<Entry>> idle;
  };

  // It is never destroyed, because at exit the driver may have shut down first.
  static Pool& pool() {
    static Pool& instance = *new Pool;
    return instance;
  }

  std::list<Entry>* idle_;
  std::list<Entry> held_;  // a list, so that giving the item back cannot fail
};

}  // namespace jax_sla::gpu
