// Parallel loops on a borrowed thread pool.
#pragma once

#include <cstdint>
#include <functional>

#include "cpu/subnormals.h"

namespace jax_sla {

class Crew;

class Threads {
 public:
  using Schedule = std::function<void(std::function<void()>)>;
  using Call = void (*)(const void* closure, int worker, int64_t index);

  // XLA flushes subnormal numbers to zero on some of its threads. Doing so on all of them keeps
  // results independent of who takes a task, and keeps decaying fill from stalling the processor.
  static constexpr auto kInTasks = Subnormals::kFlushed;

  Threads(int count, Schedule schedule) : count_(count), schedule_(std::move(schedule)) {}

  // How many threads are worth waking for so many nanoseconds of work.
  int worth_using(double nanoseconds) const;

  // Calls task(worker, index) for each index below `tasks`, on at most `workers` threads that are
  // numbered from 0, and rethrows the first exception. The caller works too and waits only for
  // tasks that have begun, so loops may nest and a busy or one-thread pool cannot deadlock.
  // An interrupt of the caller's work ends the loop between two tasks.
  template <class Task>
  void for_each(int workers, int64_t tasks, const Task& task) const {
    run(workers, tasks, &task, [](const void* closure, int worker, int64_t index) {
      (*static_cast<const Task*>(closure))(worker, index);
    });
  }

 private:
  friend class Crew;
  void run(int workers, int64_t tasks, const void* closure, Call call) const;

  int count_;
  Schedule schedule_;
  const Crew* crew_ = nullptr;
};

}  // namespace jax_sla
