// Hands out the tasks of a parallel loop through an atomic counter.
#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "core/interrupt.h"
#include "cpu/crew.h"

namespace jax_sla {
namespace {

// About what it costs to wake a sleeping thread.
constexpr double kNanosecondsPerThread = 30e3;

// Shared with the helpers, which may start after the loop has returned and then find no task.
struct Progress {
  std::atomic<int64_t> claimed{0}, finished{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;

  void wait_until_finished(int64_t tasks) const {
    // The last task is usually nearly done, and sleeping would cost more than it has left.
    const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    for (int64_t seen; (seen = finished.load()) < tasks;) {
      if (std::chrono::steady_clock::now() < patience) {
        std::this_thread::yield();
      } else {
        finished.wait(seen);
      }
    }
  }
};

void wake_helpers(const Threads::Schedule& schedule, int64_t workers, const auto& work) {
  for (int worker = 1; worker < workers; ++worker) {
    try {
      schedule([=, start = Interruptible::start()] {
        const Interruptible with_the_caller(start);
        work(worker);
      });
    } catch (const std::bad_alloc&) {
      return;  // throwing would free the loop's closure under the helpers that have started
    }
  }
}

}  // namespace

int Threads::worth_using(double nanoseconds) const {
  return static_cast<int>(
      std::max(1.0, std::min<double>(count_, nanoseconds / kNanosecondsPerThread)));
}

void Threads::run(int workers, int64_t tasks, const void* closure, Call call) const {
  const auto run_task = [=](int worker, int64_t index) {
    Interruptible::check();
    call(closure, worker, index);
  };
  if (workers <= 1 || tasks <= 1) {
    const Subnormals mode(kInTasks);
    for (int64_t index = 0; index < tasks; ++index) run_task(0, index);
    return;
  }
  const bool has_crew = crew_ && crew_->size() >= std::min<int64_t>(workers, tasks);
  if (has_crew && tasks <= workers) return crew_->run(static_cast<int>(tasks), closure, call);
  // Claiming several small tasks at once keeps threads off each other's cache lines.
  const int64_t run_length = std::max<int64_t>(1, tasks / (32 * int64_t{workers}));
  const auto progress = std::make_shared<Progress>();
  const auto work = [=](int worker) {
    const Subnormals mode(kInTasks);
    for (int64_t first; (first = progress->claimed.fetch_add(run_length)) < tasks;) {
      const int64_t end = std::min(tasks, first + run_length);
      try {
        for (int64_t index = first; index < end && !progress->failed; ++index) {
          run_task(worker, index);
        }
      } catch (...) {
        if (!progress->failed.exchange(true)) progress->error = std::current_exception();
      }
      if ((progress->finished += end - first) == tasks) progress->finished.notify_one();
    }
  };
  if (has_crew) {
    for_each(workers, workers, [&](int worker, int64_t) { work(worker); });
  } else {
    wake_helpers(schedule_, std::min<int64_t>(workers, tasks), work);
    work(0);
    progress->wait_until_finished(tasks);
  }
  if (progress->failed) std::rethrow_exception(std::exchange(progress->error, nullptr));
}

}  // namespace jax_sla
