// Parallel loops on a borrowed thread pool.
#pragma once

#include <cstdint>
#include <functional>

namespace jax_sla {

class Threads {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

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
  using Call = void (*)(const void* closure, int worker, int64_t index);
  void run(int workers, int64_t tasks, const void* closure, Call call) const;

  int count_;
  Schedule schedule_;
};

}  // namespace jax_sla
