// Parallel loops on a borrowed thread pool.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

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
  friend class Crew;
  using Call = void (*)(const void* closure, int worker, int64_t index);
  void run(int workers, int64_t tasks, const void* closure, Call call) const;

  int count_;
  Schedule schedule_;
};

// Helpers that stay awake while it lives. It is for a quick series of short loops, in which waking
// a thread for each would take longer than its share of the work.
class Crew {
 public:
  Crew(const Threads& pool, int workers);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  const Threads& threads() const { return threads_; }

 private:
  struct Desks;

  std::shared_ptr<Desks> desks_;
  Threads threads_;
};

}  // namespace jax_sla
