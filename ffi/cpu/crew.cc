// A cache line can take a quarter of a microsecond to reach another core. So a share travels in one
// line, the helper's desk, and nothing is allocated or counted on the way.
#include "cpu/crew.h"

#include <atomic>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "core/interrupt.h"
#include "cpu/subnormals.h"

namespace jax_sla {

struct Crew::Share {
  const void* closure;
  Threads::Call call;
  int index;

  std::exception_ptr run(int worker) const noexcept {
    try {
      const Subnormals mode(Threads::kInTasks);
      Interruptible::check();
      call(closure, worker, index);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }
};

// The caller of a loop holds a desk from `offer` to `collect`, so loops that nest use other desks.
class alignas(64) Crew::Desk {
 public:
  Desk* next = nullptr;  // among those that one caller holds

  bool offer(Share share) {
    if (!move(kFree, kHeld)) return false;
    share_ = share, next = nullptr;
    state_.store(kOffered, std::memory_order_release);
    return true;
  }

  // The helper's side. Returns whether there was a share.
  bool serve() {
    if (state_.load(std::memory_order_relaxed) != kOffered || !move(kOffered, kTaken)) return false;
    error_ = share_.run(share_.index);
    state_.store(kHeld, std::memory_order_release);
    return true;
  }

  // Runs the share if the helper has not begun it, and otherwise waits for it.
  std::exception_ptr collect() {
    constexpr int kSpinsBeforeYielding = 1 << 14;
    if (move(kOffered, kHeld)) error_ = share_.run(0);
    for (int spins = 0; state_.load(std::memory_order_acquire) != kHeld;) {
      spins < kSpinsBeforeYielding ? void(++spins) : std::this_thread::yield();
    }
    std::exception_ptr error = std::exchange(error_, nullptr);
    state_.store(kFree, std::memory_order_release);
    return error;
  }

 private:
  enum State { kFree, kHeld, kOffered, kTaken };

  bool move(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_{kFree};
  Share share_{};
  std::exception_ptr error_;
};

// The helpers keep this alive, since they may start after the crew has ended.
struct Crew::Desks {
  std::vector<Desk> each;
  alignas(64) std::atomic<bool> is_dismissed{false};

  explicit Desks(int count) : each(count) {}

  void attend(Desk& desk) {
    // After so many turns without work, the helpers go back to the pool, which may have other
    // tasks.
    constexpr int kPatience = 1 << 21;
    for (int idle = 0; idle < kPatience; idle = desk.serve() ? 0 : idle + 1) {
      if (is_dismissed.load(std::memory_order_relaxed)) return;
    }
    is_dismissed = true;
  }
};

Crew::Crew(const Threads& pool, int workers)
    : desks_(std::make_shared<Desks>(workers - 1)), threads_(workers, pool.schedule_) {
  threads_.crew_ = this;
  for (Desk& desk : desks_->each) {
    pool.schedule_([desks = desks_, &desk, start = Interruptible::start()] {
      const Interruptible with_the_caller(start);
      desks->attend(desk);
    });
  }
}

Crew::~Crew() { desks_->is_dismissed = true; }

bool Crew::is_present() const { return !desks_->is_dismissed.load(std::memory_order_relaxed); }

void Crew::run(int shares, const void* closure, Threads::Call call) const {
  Desk *held = nullptr, **last = &held;
  int handed_out = 1;
  for (Desk& desk : desks_->each) {
    if (handed_out == shares) break;
    if (desk.offer({closure, call, handed_out})) *last = &desk, last = &desk.next, ++handed_out;
  }
  std::exception_ptr error = Share{closure, call, 0}.run(0);
  while (held) {
    const std::exception_ptr other = std::exchange(held, held->next)->collect();
    if (!error) error = other;
  }
  for (int index = handed_out; index < shares && !error; ++index) {
    error = Share{closure, call, index}.run(0);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace jax_sla
