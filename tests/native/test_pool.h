// Stands in for XLA's pool, with a new thread for each task.
#pragma once

#include <mutex>
#include <thread>
#include <vector>

#include "cpu/threads.h"

class TestPool {
 public:
  jax_sla::Threads threads(int count) {
    return {count, [this](std::function<void()> task) {
              const std::lock_guard lock(mutex_);
              started_.emplace_back(std::move(task));
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<std::jthread> started_;
};
