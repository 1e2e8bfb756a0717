// The tree of panels, cut for some workers into subtrees, which are independent, and the top above
// them. The cut changes who does the arithmetic, but not its order.
#pragma once

#include <atomic>

#include "core/analysis/lists.h"
#include "core/analysis/plan.h"
#include "core/interrupt.h"
#include "cpu/threads.h"

namespace jax_sla {

class PanelTree {
 public:
  PanelTree(const Plan& plan, const Threads& threads, int workers);

  int workers() const { return workers_; }
  // The first panel that this one updates. For a root it is the number of panels.
  int32_t parent(int32_t panel) const { return parent_[panel]; }

  // Call visit(worker, panel, is_top). Panels of the top come one at a time, on worker 0.
  template <class Visit>
  void from_the_leaves(const Visit& visit) const {
    threads_.for_each(workers_, subtrees_.size(), [&](int worker, int64_t k) {
      for (int32_t panel : subtrees_[static_cast<int32_t>(k)]) {
        Interruptible::check();
        visit(worker, panel, false);
      }
    });
    for (int32_t panel : top_) visit(0, panel, true);
  }

  template <class Visit>
  void from_the_root(const Visit& visit) const {
    for (auto panel = top_.rbegin(); panel != top_.rend(); ++panel) visit(0, *panel, true);
    threads_.for_each(workers_, subtrees_.size(), [&](int worker, int64_t k) {
      const auto panels = subtrees_[static_cast<int32_t>(k)];
      for (auto panel = panels.rbegin(); panel != panels.rend(); ++panel) {
        Interruptible::check();
        visit(worker, *panel, false);
      }
    });
  }

  // Calls task(worker, k) for each k: on all workers for a panel of the top, and else on its owner.
  template <class Task>
  void share(int owner, bool is_top, int64_t count, const Task& task) const {
    if (is_top) return threads_.for_each(workers_, count, task);
    for (int64_t k = 0; k < count; ++k) task(owner, k);
  }

  // Likewise, for a series of loops in which task k works on the same data. Each worker takes the
  // same tasks every time, and only then helps the others.
  template <class Task>
  void share_with_affinity(int owner, bool is_top, int64_t count, const Task& task) const {
    if (!is_top) return share(owner, false, count, task);
    std::vector<std::atomic<int64_t>> taken(workers_);
    threads_.for_each(workers_, std::min<int64_t>(workers_, count), [&](int worker, int64_t) {
      for (int turn = 0; turn < workers_; ++turn) {
        const int whose = (worker + turn) % workers_;
        for (int64_t k; (k = whose + workers_ * taken[whose]++) < count;) task(worker, k);
      }
    });
  }

 private:
  const Threads& threads_;
  int workers_;
  Lists subtrees_;  // the largest first
  Indices parent_, top_;
};

}  // namespace jax_sla
