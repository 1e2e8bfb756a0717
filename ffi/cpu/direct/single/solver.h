// The direct solves of sparse matrices that are taken one at a time, with all their right-hand
// sides.
#pragma once

#include "cpu/direct/checked_solve.h"
#include "cpu/direct/single/checked_factor.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One worker's checked solves: for one right-hand side at a time, or with one in each lane.
template <class T, class Row>
class SingleSolve {
  using Matrix = MatrixView<T, Row>;
  using V = typename Matrix::V;
  static constexpr bool kHasColumns = Matrix::kHasColumns;
  using X = Real<V>;

 public:
  static constexpr int kSystems = kHasColumns ? kLanes<V> : 1;

  SingleSolve(const DirectJob& job, SingleFactor<T>& checked, Arena& arena)
      : job_(job),
        checked_(checked),
        matrix_{checked.rows(), arena.take<Row>(with_slack<Row>(job.plan.size()))},
        v_(matrix_.size(), arena) {}

  // If it `rides`, the matrix is only loaded so far, and b shares the passes of its factorisation.
  [[gnu::noinline]] void run(const int64_t* systems, const Threads& threads, int workers,
                             bool rides) const {
    const bool transpose = job_.transpose;
    read(systems);
    const VectorScale<V> scale(matrix_, transpose, v_);
    if constexpr (!kHasColumns) {
      if (rides) checked_.make(Matrix::by_rows(v_.x));
    }
    const FactorView<T, Row> factor{matrix_, checked_.factor(), threads, workers};
    if (!rides && checked_.factor().plan) factor.solve(v_.x, transpose);
    const X of_factor = splat<X>(checked_.verdict().status);
    const X condition = splat<X>(checked_.verdict().condition_of(transpose));
    const auto refined =
        refine(matrix_, factor, transpose, v_, scale.is_finite() & (of_factor == 0),
               ResidualCheck<Matrix, X>{matrix_, transpose, condition, job_.is_large()});
    const auto store = [&](const auto& unscaled) { return write(unscaled, systems); };
    const SolveReport<X> found = scale.finish(matrix_, transpose, v_, refined, of_factor, store);
    if constexpr (kHasColumns) {
      report(job_.solutions, systems, found);
    } else {
      report<Real<T>>(job_.solutions, systems,
                      {lane(found.status, 0), lane(found.steps, 0), lane(found.residual, 0),
                       lane(found.error, 0)});
    }
  }

 private:
  void read(const int64_t* systems) const {
    const int64_t n = job_.plan.size();
    if (job_.side_by_side > 1) {
      const auto columns = columns_of(job_.b, systems);
      checked_.rows().team().for_each_range(
          n, [&](int64_t first, int64_t end) { columns.read(Matrix::by_rows(v_.b), first, end); });
      matrix_.clear_spare_lanes(Matrix::by_rows(v_.b));
    } else if constexpr (kHasColumns) {
      read_packs(LaneArrays<V>(job_.b, n, systems), n, v_.b);
    } else {
      const T* b = static_cast<const T*>(job_.b) + *systems * n;
      matrix_.team().for_each(matrix_.size(), [=, to = v_.b](int64_t j) {
        V pack{};
        copy_pack(&pack, b + j * kLanes<V>, n - j * kLanes<V>);
        to[j] = pack;
      });
    }
  }

  template <class Unscaled>
  Losses<X> write(const Unscaled& unscaled, const int64_t* systems) const {
    const int64_t n = job_.plan.size();
    // The results of one plain vector go straight to their place.
    T* const x = kHasColumns || job_.side_by_side > 1
                     ? nullptr
                     : static_cast<T*>(job_.solutions.x) + *systems * n;
    const auto losses = tally<Losses<X>>(
        matrix_.team(), matrix_.size(), [=, spare = v_.spare](Losses<X>& total, int64_t j) {
          const V pack = unscaled(total, j);
          kHasColumns || !x ? void(spare[j] = pack)
                            : copy_pack(x + j * kLanes<V>, &pack, n - j * kLanes<V>);
        });
    if (job_.side_by_side > 1) {
      const auto columns = columns_of(job_.solutions.x, systems);
      checked_.rows().team().for_each_range(n, [&](int64_t first, int64_t end) {
        columns.write(Matrix::by_rows(v_.spare), first, end);
      });
    } else if constexpr (kHasColumns) {
      write_packs(v_.spare, n, LaneArrays<V>(job_.solutions.x, n, systems));
    }
    return losses;
  }

  LaneColumns<Row> columns_of(const void* buffer, const int64_t* systems) const {
    return {buffer, job_.plan.size(), job_.side_by_side, systems};
  }

  // The caller's vectors may end inside a pack.
  JAX_SLA_INLINE static void copy_pack(void* to, const void* from, int64_t rows_left) {
    if (rows_left >= kLanes<V>) [[likely]] {
      std::memcpy(to, from, sizeof(V));
    } else {
      std::memcpy(to, from, rows_left * sizeof(T));
    }
  }

  const DirectJob& job_;
  SingleFactor<T>& checked_;
  Matrix matrix_;
  SolveVectors<V> v_;
};

// One worker's state.
template <class T>
class SingleSolver {
 public:
  SingleSolver(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads)
      : job_(job),
        schedule_(schedule),
        threads_(threads),
        checked_(job, threads, schedule.panel_workers, arena_) {}

  void run(int64_t member) {
    const int64_t row = job_.layout.matrix(member);
    if (job_.factor_to_store) return checked_.make_and_store(row);
    const Solutions& out = job_.solutions;
    const bool pivots = !schedule_.to_pivot.empty();
    systems_.clear();
    for (int64_t column = 0; column < job_.layout.columns(); ++column) {
      const int64_t system = job_.layout.system(member, column);
      if (!pivots || out.status[system] == Status::kNeedsPivoting) systems_.push_back(system);
    }
    if (pivots) {
      for (int64_t system : systems_) out.pivoted[system] = true;
      checked_.make_with_pivoting(row, schedule_.bytes / schedule_.member_workers);
    } else if (job_.stored_factor) {
      checked_.recall(row);
    } else {
      checked_.load(row);
      if (systems_.size() == 1 && checked_.takes_rider()) return solve(one_by_one_, true);
      checked_.make();
    }
    if (checked_.verdict().status == status_code<Real<T>>(Status::kNeedsPivoting)) {
      for (int64_t system : systems_) {
        out.status[system] = Status::kNeedsPivoting, out.iterations[system] = 0;
      }
      return;
    }
    if (schedule_.lanes_hold != LanesHold::kColumns) return solve(one_by_one_);
    // Fewer columns would leave lanes or threads idle in the wider packs.
    std::ssize(systems_) >= 2 * kLanes<ColumnPack<T>> ? solve(many_in_lanes_) : solve(in_lanes_);
  }

 private:
  template <class Solve>
  void solve(std::vector<Solve>& solves, bool rides = false) {
    const int64_t count = std::ssize(systems_), tasks = (count - 1) / Solve::kSystems + 1;
    const int workers = static_cast<int>(smaller<int64_t>(schedule_.column_workers, tasks));
    while (std::ssize(solves) < workers) solves.emplace_back(job_, checked_, arena_);
    threads_.for_each(workers, tasks, [&](int worker, int64_t task) {
      int64_t systems[Solve::kSystems];
      for (int i = 0; i < Solve::kSystems; ++i) {
        systems[i] = systems_[smaller(task * Solve::kSystems + i, count - 1)];
      }
      solves[worker].run(systems, threads_, std::max(schedule_.panel_workers / workers, 1), rides);
    });
  }

  const DirectJob& job_;
  const DirectSchedule& schedule_;
  const Threads& threads_;
  Arena arena_;
  SingleFactor<T> checked_;
  std::vector<int64_t> systems_;
  std::vector<SingleSolve<T, T>> one_by_one_;
  std::vector<SingleSolve<T, Wide<T>>> in_lanes_;
  std::vector<SingleSolve<T, ColumnPack<T>>> many_in_lanes_;
};

template <class T>
void run_singly(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  std::vector<std::unique_ptr<SingleSolver<T>>> solvers(schedule.member_workers);
  const auto listed = schedule.to_pivot;
  const int64_t count = listed.empty() ? job.layout.members() : std::ssize(listed);
  threads.for_each(schedule.member_workers, count, [&](int worker, int64_t k) {
    auto& solver = solvers[worker];
    if (!solver) solver = std::make_unique<SingleSolver<T>>(job, schedule, threads);
    solver->run(listed.empty() ? k : listed[k]);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
