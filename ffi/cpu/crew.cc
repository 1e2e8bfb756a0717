// A cache line can take a quarter of a microsecond to reach another core. So a share travels in one
// line of its own, and the threads count nothing together.
#include "cpu/crew.h"

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "core/interrupt.h"
#include "cpu/subnormals.h"

namespace jax_sla {

struct alignas(64) Crew::Share {
  const void* closure = nullptr;
  Threads::Call call = nullptr;
  int index = 0;
  Desk* desk = nullptr;  // where it was offered, if anywhere
  std::exception_ptr error;
  std::atomic<bool> is_done{false};

  void run(int worker) noexcept {
    try {
      const Subnormals mode(Threads::kInTasks);
      Interruptible::check();
      call(closure, worker, index);
    } catch (...) {
      error = std::current_exception();
    }
  }

  void wait_until_done() const {
    constexpr int kSpinsBeforeYielding = 1 << 14;
    for (int spins = 0; !is_done.load(std::memory_order_acquire);) {
      spins < kSpinsBeforeYielding ? void(++spins) : std::this_thread::yield();
    }
  }
};

// It is free again as soon as its helper is, so that a loop inside another share can use it.
class alignas(64) Crew::Desk {
 public:
  bool offer(Share& share) { return replace(kFree, &share); }
  // Fails if the helper has begun it.
  bool withdraw(Share& share) { return replace(&share, kFree); }

  // The helper's side. Returns whether there was a share.
  bool serve() {
    void* const offered = holds_.load(std::memory_order_relaxed);
    if (offered == kFree || !replace(offered, closed())) return false;
    Share& share = *static_cast<Share*>(offered);
    share.run(share.index);
    holds_.store(kFree, std::memory_order_release);
    share.is_done.store(true, std::memory_order_release);
    return true;
  }
  bool leave() { return replace(kFree, closed()); }

 private:
  static constexpr void* kFree = nullptr;
  void* closed() { return this; }

  bool replace(void* from, void* to) { return holds_.compare_exchange_strong(from, to); }

  std::atomic<void*> holds_{kFree};
};

// The helpers keep this alive, since they may start after the crew has ended.
struct Crew::Desks {
  std::vector<Desk> each;
  alignas(64) std::atomic<bool> is_dismissed{false};
  std::atomic<int> helpers;

  explicit Desks(int count) : each(count), helpers(count) {}

  void attend(Desk& desk, int64_t patience) {
    for (int64_t idle = 0; idle < patience || !desk.leave(); idle = desk.serve() ? 0 : idle + 1) {
      if (is_dismissed.load(std::memory_order_relaxed)) return;
    }
    --helpers;
  }
};

Crew::Crew(const Threads& pool, int workers, int64_t patience)
    : desks_(std::make_shared<Desks>(workers - 1)), threads_(workers, pool.schedule_) {
  threads_.crew_ = this;
  for (Desk& desk : desks_->each) {
    pool.schedule_([desks = desks_, &desk, patience, start = Interruptible::start()] {
      const Interruptible with_the_caller(start);
      desks->attend(desk, patience);
    });
  }
}

Crew::~Crew() { desks_->is_dismissed = true; }

int Crew::size() const { return 1 + desks_->helpers.load(std::memory_order_relaxed); }

void Crew::run(int count, const void* closure, Threads::Call call) const {
  std::vector<Share> shares(count);
  auto desk = desks_->each.begin();
  for (int index = 0; index < count; ++index) {
    Share& share = shares[index];
    share.closure = closure, share.call = call, share.index = index;
    for (; index > 0 && !share.desk && desk != desks_->each.end(); ++desk) {
      if (desk->offer(share)) share.desk = &*desk;
    }
  }
  for (Share& share : shares) {
    if (share.desk && !share.desk->withdraw(share)) continue;
    share.run(0);
    share.is_done.store(true, std::memory_order_relaxed);
  }
  for (const Share& share : shares) share.wait_until_done();
  for (const Share& share : shares) {
    if (share.error) std::rethrow_exception(share.error);
  }
}

}  // namespace jax_sla
