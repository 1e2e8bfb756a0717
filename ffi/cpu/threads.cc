// Hands out the tasks of a parallel loop through an atomic counter.
#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <new>
#include <thread>
#include <vector>

#include "core/interrupt.h"
#include "cpu/subnormals.h"

namespace jax_sla {
namespace {

// About what it costs to wake a sleeping thread.
constexpr double kNanosecondsPerThread = 30e3;

// XLA flushes subnormal numbers to zero on some of its threads. Doing so on all of them keeps
// results independent of who takes a task, and keeps decaying fill from stalling the processor.
constexpr auto kInTasks = Subnormals::kFlushed;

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
  for (int worker = 1; worker < std::min<int64_t>(workers, tasks); ++worker) {
    try {
      schedule_([=, start = Interruptible::start()] {
        const Interruptible with_the_caller(start);
        work(worker);
      });
    } catch (const std::bad_alloc&) {
      break;  // leaving now would free the closure under the helpers that have started
    }
  }
  work(0);
  progress->wait_until_finished(tasks);
  if (progress->failed) std::rethrow_exception(progress->error);
}

// Each helper watches a desk. What it leaves there may be replaced, since no loop needs a helper.
struct Crew::Desks {
  using Task = std::function<void()>;

  struct alignas(64) Desk {
    std::atomic<Task*> task{nullptr};
    std::atomic<bool> is_left{false};
    ~Desk() { delete task.load(); }
  };

  std::vector<Desk> each;
  alignas(64) std::atomic<bool> is_dismissed{false};
  alignas(64) std::atomic<size_t> handed_out{0};

  explicit Desks(int count) : each(count) {}

  void serve(Desk& desk) const {
    // After so many turns without work, a helper goes back to the pool, which may have other tasks.
    constexpr int kPatience = 1 << 21;
    for (int idle = 0; idle < kPatience && !is_dismissed.load(std::memory_order_relaxed); ++idle) {
      if (!desk.task.load(std::memory_order_relaxed)) continue;
      (*std::unique_ptr<Task>(desk.task.exchange(nullptr)))();
      idle = 0;
    }
    desk.is_left = true;
  }
};

Crew::Crew(const Threads& pool, int workers)
    : desks_(std::make_shared<Desks>(workers - 1)),
      threads_(workers, [&pool, desks = desks_.get()](Desks::Task task) {
        auto& desk = desks->each[desks->handed_out++ % desks->each.size()];
        if (desk.is_left) return pool.schedule_(std::move(task));
        delete desk.task.exchange(new Desks::Task(std::move(task)));
      }) {
  for (auto& desk : desks_->each) pool.schedule_([desks = desks_, &desk] { desks->serve(desk); });
}

Crew::~Crew() { desks_->is_dismissed = true; }

}  // namespace jax_sla
