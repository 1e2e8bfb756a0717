// Helpers that stay awake for a quick series of short loops, in which waking a thread for each
// would take longer than its share of the work.
#pragma once

#include <memory>

#include "cpu/threads.h"

namespace jax_sla {

// Its threads run their loops on those helpers. Share k of each loop goes to the same helper, which
// so finds its rows in its cache.
class Crew {
 public:
  // After `patience` turns without work, a helper goes back to the pool, which may have other
  // tasks.
  Crew(const Threads& pool, int workers, int64_t patience = 1 << 21);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  const Threads& threads() const { return threads_; }

 private:
  friend class Threads;
  struct Share;
  class Desk;
  struct Desks;

  // The caller, and the helpers that have not tired of waiting and gone back to the pool.
  int size() const;
  // Calls each share once. The caller takes the first, and those that no helper has begun by then.
  void run(int count, const void* closure, Threads::Call call) const;

  std::shared_ptr<Desks> desks_;
  Threads threads_;
};

}  // namespace jax_sla
