// A worker claims only steps that are ready, so it never holds up another. Of those it prefers the
// ones whose numbers are in its own cache, since fetching them from another core can take as long
// as the step. Waits are far shorter than waking a thread, so they spin.
#include "cpu/direct/single/task_graph.h"

#include <atomic>
#include <thread>
#include <vector>

namespace jax_sla {
namespace {

// The steps are numbered by turn: forward through the tasks, and then backward through them. Each
// comes after all that it needs.
class StepBoard {
 public:
  static constexpr int64_t kNoTurn = -1;

  StepBoard(const Plan& plan, std::span<const SweepTask> tasks, int workers)
      : plan_(plan), tasks_(tasks), workers_(workers), states_(2 * tasks.size()) {}

  int64_t turns() const { return std::ssize(states_); }
  bool is_forward(int64_t turn) const { return turn < std::ssize(tasks_); }
  const SweepTask& task(int64_t turn) const {
    return tasks_[is_forward(turn) ? turn : mirror(turn)];
  }
  bool is_open(int64_t turn) const { return state(turn) == kOpen; }

  // Claims a ready step from turn `first` on, if it finds one.
  int64_t claim(int worker, int64_t first) {
    int64_t choice = kNoTurn;
    for (int64_t turn = first; turn < std::min(turns(), first + kLookahead); ++turn) {
      if (!is_open(turn) || !is_ready(turn)) continue;
      if (home(turn) == worker) {
        choice = turn;
        break;
      }
      if (choice == kNoTurn) choice = turn;
    }
    int16_t open = kOpen;
    return choice != kNoTurn && states_[choice].compare_exchange_strong(open, kClaimed) ? choice
                                                                                        : kNoTurn;
  }

  void finish(int worker, int64_t turn) {
    states_[turn].store(static_cast<int16_t>(kDone + worker), std::memory_order_release);
  }

 private:
  // A step that is done adds the number of its worker.
  enum State : int16_t { kOpen, kClaimed, kDone };
  static constexpr int64_t kLookahead = 64;

  int state(int64_t turn) const { return states_[turn].load(std::memory_order_acquire); }
  int64_t mirror(int64_t turn) const { return turns() - 1 - turn; }

  bool is_ready(int64_t turn) const {
    const SweepTask &own = task(turn), &next = (&own)[1];
    if (is_forward(turn)) {
      for (int32_t k = own.first_spill; k < next.first_spill; ++k) {
        if (state(plan_.spills[k].task) < kDone) return false;
      }
      return true;
    }
    for (int32_t k = own.first_updated; k < next.first_updated; ++k) {
      if (state(mirror(plan_.updated_tasks[k])) < kDone) return false;
    }
    return state(mirror(turn)) >= kDone;
  }

  // The loops over a vector give each worker one range of the caller's rows. A backward step reads
  // what its forward step has left.
  int home(int64_t turn) const {
    return is_forward(turn) ? static_cast<int>(task(turn).home * workers_)
                            : state(mirror(turn)) - kDone;
  }

  const Plan& plan_;
  std::span<const SweepTask> tasks_;
  int workers_;
  std::vector<std::atomic<int16_t>> states_;
};

}  // namespace

void run_sweep_tasks(const Plan& plan, std::span<const SweepTask> tasks, const Threads& threads,
                     int workers, const std::function<void(int, const SweepTask&, bool)>& step) {
  constexpr int kSpinsBeforeYielding = 1 << 10;
  StepBoard board(plan, tasks, workers);
  threads.for_each(workers, workers, [&](int worker, int64_t) {
    for (int64_t first = 0, spins = 0; first < board.turns();) {
      if (!board.is_open(first)) {
        ++first;
      } else if (const int64_t turn = board.claim(worker, first); turn != StepBoard::kNoTurn) {
        step(worker, board.task(turn), board.is_forward(turn));
        board.finish(worker, turn), spins = 0;
      } else if (++spins > kSpinsBeforeYielding) {
        std::this_thread::yield();
      }
    }
  });
}

}  // namespace jax_sla
