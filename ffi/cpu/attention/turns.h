// Lets tasks that run at once add to the same sums, always in the same order.
//
// A turn moves along its keys, and stays behind the turns before it in its chain. So the tiles of
// one sequence overlap in time, like the stages of a pipeline, and need no copies of the sums.
#pragma once

#include <atomic>
#include <limits>
#include <thread>
#include <vector>

#include "core/interrupt.h"
#include "cpu/attention/schedule.h"

namespace jax_sla::attention {

class Turns {
 public:
  static constexpr int32_t kEnd = std::numeric_limits<int32_t>::max();

  explicit Turns(const Schedule& schedule)
      : previous_(schedule.previous), reached_(previous_.size()), is_serial_(schedule.is_serial) {}

  // Returns once no earlier turn of the chain will add to a row below `stop`.
  void wait(int64_t turn, int32_t stop) {
    for (int64_t& other = previous_[turn]; other != Schedule::kNone;) {
      const int32_t reached = reached_[other].load(std::memory_order_acquire);
      if (reached == kEnd) {
        other = previous_[other];  // a short turn can end before a longer one that it followed
      } else if (reached >= stop && !is_serial_) {
        return;
      } else {
        Interruptible::check();
        std::this_thread::yield();
      }
    }
  }

  // The turn has waited for the rows below `stop`, and is done with them. `kEnd` needs no wait.
  void pass(int64_t turn, int32_t stop) { reached_[turn].store(stop, std::memory_order_release); }

 private:
  std::vector<int64_t> previous_;
  std::vector<std::atomic<int32_t>> reached_;
  bool is_serial_;
};

}  // namespace jax_sla::attention
