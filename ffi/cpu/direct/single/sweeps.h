// The triangular solves with one sparse factor, in the order of its pivots.
#pragma once

#include "cpu/direct/single/band.h"
#include "cpu/direct/single/panel_steps.h"
#include "cpu/direct/single/task_graph.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// V is T, or holds several right-hand sides.
template <class T, class V>
class Sweeps {
 public:
  Sweeps(const Plan& plan, Structure structure, const T* numbers, const Threads& threads,
         int workers)
      : plan_(plan),
        structure_(structure),
        numbers_(numbers),
        threads_(threads),
        workers_(workers) {}

  // x <- A^-1 x, or A^-T x. A blocked factor also takes a probe, as in `BlockedSteps`.
  void solve(V* x, bool transpose, V* probe = nullptr) const {
    solve_from(Source{x}, x, transpose, probe);
  }

  // Whether tasks cover all rows in one stage, so that each can fetch its own part of b.
  bool can_gather() const { return plan_.stages.size() == 2 && plan_.tasks.size() > 1; }

  // As `solve`, for a right-hand side in the caller's order, which it may change.
  void gather_and_solve(V* b, V* x, bool transpose) const {
    solve_from({b, (transpose ? plan_.column_order : plan_.row_order).data()}, x, transpose);
  }

 private:
  // The right-hand side of pivot k is b[order[k]], or b[k] without an order.
  struct Source {
    V* b;
    const int32_t* order = nullptr;

    void fetch(int64_t first, int64_t end, V* to) const {
      if (!order) return void(std::copy(b + first, b + end, to + first));
#pragma GCC unroll 4
      for (int64_t k = first; k < end; ++k) to[k] = b[order[k]];
    }
  };

  // Only tasks read the source, so it must be x itself unless `can_gather`.
  [[gnu::noinline]] void solve_from(Source source, V* x, bool transpose, V* probe = nullptr) const {
    // Where U is the conjugate of L^T, the vectors are conjugated around it.
    conjugate_if<V>(is_self_adjoint(structure_) && transpose, {source.b, plan_.size(), 1, 1, 1});
    if (plan_.is_blocked()) {
      run(BlockedSteps<T, V>(plan_, structure_, numbers_, transpose, probe), source, x, transpose);
    } else if (plan_.bandwidth() > 0) {
      Band<const T>(plan_, structure_, numbers_).solve(x, transpose);
    } else {
      run(SupernodalSteps<T, V>(plan_, structure_, numbers_, transpose), source, x, transpose);
    }
    conjugate_if<V>(is_self_adjoint(structure_) && !transpose, {x, plan_.size(), 1, 1, 1});
  }

  template <class Steps>
  void run(const Steps& steps, Source source, V* x, bool transpose) const {
    const T* outer = FactorParts(plan_, structure_, numbers_).outer;
    solve_in_stages(plan_, outer, {x}, transpose, [&](const BlockStage* stage) {
      const auto divide = [=, this](int64_t j, int64_t place) { x[j] = x[j] * numbers_[place]; };
      if (!plan_.outer.empty() && visit_if_diagonal(plan_, stage, divide)) return;
      if (const int64_t count = stage[1].first_task - stage->first_task; count > 0) {
        return share(steps, plan_.tasks.subspan(stage->first_task, count), source, x);
      }
      steps.forward(stage->first_panel, stage[1].first_panel, x);
      steps.backward(stage->first_panel, stage[1].first_panel, x);
    });
  }

  // A forward task works in a vector of its worker's own, where its boundary starts from zero.
  template <class Steps>
  [[gnu::noinline]] void share(const Steps& steps, std::span<const SweepTask> tasks, Source source,
                               V* x) const {
    const int32_t* boundaries = plan_.boundaries.data();
    const int64_t n = plan_.size();
    const int workers = static_cast<int>(std::min<int64_t>(workers_, std::ssize(tasks)));
    Arena arena;
    V* const spilt = arena.take<V>(std::ssize(plan_.boundaries));
    V* const rooms = arena.take<V>(workers * n);
    const auto step = [&](int worker, const SweepTask& task, bool is_forward) {
      if (!is_forward) return steps.backward(task.first_panel, task.end_panel, x);
      const SweepTask& next = (&task)[1];
      const int64_t first = plan_.panels[task.first_panel].first_column,
                    end = plan_.panels[task.end_panel].first_column;
      V* const own = rooms + worker * n;
      source.fetch(first, end, own);
      for (int32_t s = task.first_spill; s < next.first_spill; ++s) {
        for (int32_t k = plan_.spills[s].first; k < plan_.spills[s].end; ++k) {
          own[boundaries[k]] = own[boundaries[k]] + spilt[k];
        }
      }
      for (int32_t k = task.first_boundary; k < next.first_boundary; ++k) own[boundaries[k]] = V{};
      steps.forward(task.first_panel, task.end_panel, own);
      for (int32_t k = task.first_boundary; k < next.first_boundary; ++k) {
        spilt[k] = own[boundaries[k]];
      }
      std::copy(own + first, own + end, x + first);
    };
    run_sweep_tasks(plan_, tasks, threads_, workers, std::cref(step));
  }

  const Plan& plan_;
  Structure structure_;
  const T* numbers_;
  const Threads& threads_;
  int workers_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
