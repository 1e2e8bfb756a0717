// Lets a long computation on the CPU be abandoned from outside, as by Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace jax_sla {

struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted by Ctrl-C") {}
};

// While one of these lives, `check` on its thread throws if an interrupt came during the work.
class Interruptible {
 public:
  using Clock = std::chrono::steady_clock;
  using Time = Clock::time_point;
  static constexpr Time kNever = Time::max();

  // Work that is nearly done may finish, so that a program can still save its results.
  static constexpr std::chrono::milliseconds kGrace{500};

  // `start` is when the work began, perhaps on another thread, or `kNever` to spare it.
  explicit Interruptible(Time start) : outer_(std::exchange(start_, start)) {
    if (running_++ == 0 && start > requested_.load()) requested_ = kNever;  // it concerns no one
  }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { start_ = outer_, --running_; }

  // When this thread's work began.
  static Time start() { return start_; }

  // A signal handler may call this. A quick repeat does not prolong the grace.
  static void request() {
    const Time now = Clock::now(), last = requested_;
    if (last == kNever || now > last + 2 * kGrace) requested_ = now;
  }

  // It costs one load, so any loop that does some work in each turn may call it.
  static void check() {
    if (requested_.load(std::memory_order_relaxed) != kNever) [[unlikely]] {
      throw_if_due();
    }
  }

 private:
  [[gnu::cold, gnu::noinline]] static void throw_if_due() {
    const Time request = requested_;
    if (request != kNever && request >= start_ && Clock::now() > request + kGrace) {
      throw Interrupted();
    }
  }

  // Checks on all threads read the request, so it has a cache line of its own.
  alignas(64) static inline std::atomic<Time> requested_{kNever};
  alignas(64) static inline std::atomic<int> running_{0};
  static inline thread_local Time start_ = kNever;
  Time outer_;
};

}  // namespace jax_sla
