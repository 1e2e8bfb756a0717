// Every kernel that this processor runs, on buffers of exact size, against a plain residual.
#include <doctest/doctest.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>

#include "core/analysis/analyse.h"
#include "core/checks/tolerances.h"
#include "core/too_large.h"
#include "cpu/crew.h"
#include "cpu/direct/job.h"
#include "cpu/eigen/job.h"
#include "cpu/products.h"
#include "dtypes.h"
#include "system_lapack.h"
#include "test_pool.h"

using namespace jax_sla;

namespace {

constexpr double kAmpleMemory = 1e9;
constexpr Structure kStructures[] = {Structure::kGeneral, Structure::kSymmetric,
                                     Structure::kHermitian, Structure::kPositiveDefinite};

template <class T>
struct Batch {
  using R = PartOf<T>;

  // Random matrices with `diagonal` times n on the diagonal, which is given in two halves.
  Batch(int n, double density, Structure structure, int64_t members, int64_t columns,
        R diagonal = 2, int bandwidth = 1 << 30)
      : n(n), members(members), columns(columns), structure(structure), random(n) {
    for (int i = 0; i < n; ++i) {
      for (int j = std::max(i - bandwidth, 0); j <= i; ++j) {
        if (i != j && !std::bernoulli_distribution(density)(random)) continue;
        row.insert(row.end(), {i, j});
        column.insert(column.end(), {j, i});
      }
    }
    for (size_t k = 0; k < members * row.size(); k += 2) {
      const bool on_diagonal = row[k % row.size()] == column[k % row.size()];
      const T lower = on_diagonal ? diagonal * n / 2 : draw<T>(random);
      T upper = structure == Structure::kGeneral && !on_diagonal ? draw<T>(random) : lower;
      if (is_self_adjoint(structure)) upper = conjugated(upper);
      values.insert(values.end(), {lower, upper});
    }
    values.shrink_to_fit();
    b.resize(members * columns * n);
    std::ranges::generate(b, [&] { return draw<T>(random); });
    plan(false);
  }

  // Leaves the same matrices with no duplicates. A new plan must follow.
  void join_halves() {
    struct {
      std::vector<int32_t> row, column;
      std::vector<T> values;
    } joined;
    for (size_t k = 0; k < values.size(); ++k) {
      const int32_t i = row[k % row.size()], j = column[k % row.size()];
      if (i == j && k % 2) continue;
      joined.values.push_back(i == j ? values[k] + values[k + 1] : values[k]);
      if (k < row.size()) joined.row.push_back(i), joined.column.push_back(j);
    }
    row = joined.row, column = joined.column, values = joined.values;
  }

  void plan(bool is_dense) {
    const PivotOrder pivots =
        analyse(row, column, n,
                structure == Structure::kGeneral ? Freedom::kBlockTriangular : Freedom::kSymmetric);
    words = is_dense ? scattered_plan(row, column, n, 1 << 30)
                     : sparse_plan(row, column, pivots, false, 1 << 30);
    stride = stored_size(Plan(words), structure);
    stored.resize(members * stride);
    tags.assign(members, {layout_for(Plan(words)), Status::kNeedsPivoting});
  }

  StoredFactors factors() { return {stored.data(), tags.data(), stride}; }

  BatchLayout layout(int64_t k) const {
    const int64_t vectors[] = {members, k}, matrices[] = {members, 1};
    return {vectors, matrices, 2};
  }

  DirectJob factor_job() {
    return {Plan(words), structure, dtype_of<T>(), layout(1), values.data(), {}, factors()};
  }

  DirectJob solve_job(bool with_stored, bool transpose) {
    const size_t systems = members * columns;
    x.assign(b.size(), T{});
    status.assign(systems, Status::kInvalidIndex);
    iterations.resize(systems);
    residual.resize(systems);
    error.resize(systems);
    pivoted = std::make_unique<bool[]>(systems);
    const Solutions out{x.data(),        status.data(), iterations.data(),
                        residual.data(), pivoted.get(), error.data()};
    return {Plan(words),
            structure,
            dtype_of<T>(),
            layout(columns),
            values.data(),
            with_stored ? factors() : StoredFactors{},
            {},
            b.data(),
            out,
            transpose};
  }

  void check_solutions(bool transpose) const {
    using Wide = std::complex<long double>;
    for (int64_t system = 0; system < members * columns; ++system) {
      REQUIRE(status[system] == Status::kSuccess);
      std::vector<Wide> r(&b[system * n], &b[system * n] + n);
      std::vector<long double> row_sum(n);
      long double x_size = 0;
      for (size_t k = 0; k < row.size(); ++k) {
        const int i = transpose ? column[k] : row[k], j = transpose ? row[k] : column[k];
        const Wide a = values[system / columns * row.size() + k], known = x[system * n + j];
        r[i] -= a * known;
        row_sum[i] += std::abs(a);
        x_size = std::max(x_size, std::abs(known));
      }
      const long double bound =
          16 * std::numeric_limits<R>::epsilon() * std::ranges::max(row_sum) * x_size;
      REQUIRE(std::ranges::all_of(r, [&](Wide miss) { return std::abs(miss) <= bound; }));
      REQUIRE(error[system] <= kTargetError<R>);
    }
  }

  int n;
  int64_t members, columns;
  Structure structure;
  std::mt19937 random;
  std::vector<int32_t> row, column, words, iterations;
  std::vector<T> values, b, x, stored;
  std::vector<FactorTag> tags;
  int64_t stride;
  std::vector<R> residual, error;
  std::vector<Status> status;
  std::unique_ptr<bool[]> pivoted;
};

}  // namespace

TEST_CASE_TEMPLATE("each instruction set, in each use of its lanes", T, EACH_DTYPE) {
  struct Shape {
    int n;
    double density;
    int members, columns;
    bool is_dense = false, has_duplicates = true;
  };
  // The fourth has full panels, and updates between them.
  constexpr Shape kShapes[] = {{1, 1, 1, 1},
                               {23, 0.1, 19, 1},
                               {37, 0.06, 2, 18},
                               {75, 0.4, 2, 1},
                               {17, 1, 19, 1, true},
                               {38, 0.8, 2, 18, true},
                               {21, 0.8, 5, 18, true, false}};
  for (const auto [n, density, members, columns, is_dense, has_duplicates] : kShapes) {
    for (Structure structure : kStructures) {
      Batch<T> batch(n, density, structure, members, columns);
      if (!has_duplicates) batch.join_halves();
      batch.plan(is_dense);
      REQUIRE(Plan(batch.words).is_dense() == is_dense);
      for (const LaneKernels* kernels : usable_kernels()) {
        using enum LanesHold;
        for (LanesHold hold : {kNothing, kMembers, kColumns, kMembersThenColumns}) {
          if (is_dense && hold != kMembers && !has_lapack()) continue;
          if (has_duplicates && hold == kMembersThenColumns) continue;
          INFO(std::string(kernels->name), " n=", n, " structure=", structure, " lanes=", hold);
          TestPool pool;
          // The last use of the lanes needs right-hand sides.
          const LanesHold to_factor = hold == kMembersThenColumns ? kMembers : hold;
          kernels->run_direct(batch.factor_job(), {to_factor, 2, 1}, pool.threads(2));
          for (int mode = 0; mode < 4; ++mode) {
            kernels->run_direct(batch.solve_job(mode & 1, mode & 2), {hold, 2, 2}, pool.threads(4));
            batch.check_solutions(mode & 2);
            CHECK(std::ranges::max(batch.iterations) <= 1);
          }
        }
      }
    }
  }
}

TEST_CASE_TEMPLATE("one matrix on several threads: tasks, a band, and stages", T, EACH_DTYPE) {
  enum Kind { kTasks, kTridiagonal, kBand, kStages };
  for (Kind kind : {kTasks, kTridiagonal, kBand, kStages}) {
    const Structure structure = kind == kBand ? Structure::kHermitian : Structure::kGeneral;
    const int widths[] = {12, 1, 3, 9};
    Batch<T> batch(kind == kTasks ? 9000 : 131, kind == kTasks || kind == kStages ? 0.3 : 1,
                   structure, 1, 3, 2, widths[kind]);
    if (kind == kTasks) {  // the band falls into pieces, which the last unknown joins
      for (size_t k = 0; k < batch.row.size(); ++k) {
        int32_t &i = batch.row[k], &j = batch.column[k];
        if (i / 1500 != j / 1500) (i > j ? i : j) = batch.n - 1;
      }
      batch.plan(false);
    }
    if (kind == kStages) {  // most entries move below the diagonal
      for (size_t k = 0; k < batch.row.size(); ++k) {
        if (batch.row[k] / 5 < batch.column[k] / 5) std::swap(batch.row[k], batch.column[k]);
      }
      batch.plan(false);
    }
    const Plan plan(batch.words);
    REQUIRE((plan.tasks.size() > 2) == (kind == kTasks));
    REQUIRE((plan.bandwidth() > 0) == (kind == kTridiagonal || kind == kBand));
    REQUIRE((plan.stages.size() > 2) == (kind == kStages));
    for (const LaneKernels* kernels : usable_kernels()) {
      for (LanesHold hold : {LanesHold::kNothing, LanesHold::kColumns}) {
        INFO(std::string(kernels->name), " kind=", kind, " lanes=", hold);
        TestPool pool;
        const Threads threads = pool.threads(4);
        const DirectSchedule schedule{hold, 1, 1, LapackTurn::kNone, 4};
        kernels->run_direct(batch.factor_job(), schedule, threads);
        const Crew crew(threads, 4);
        for (bool transpose : {false, true}) {
          kernels->run_direct(batch.solve_job(true, transpose), schedule, crew.threads());
          batch.check_solutions(transpose);
          CHECK(std::ranges::max(batch.iterations) <= 1);
        }
      }
    }
  }
}

TEST_CASE_TEMPLATE("a lone right-hand side rides with any shape, probed or not", T, EACH_DTYPE) {
  for (PatternShape shape : {PatternShape::kOther, PatternShape::kLower, PatternShape::kUpper}) {
    for (const auto& [density, width] : {std::pair{1.0, 1}, {1.0, 3}, {0.3, 9}}) {
      for (double diagonal : {2.0, 0.025}) {
        Batch<T> batch(131, density, Structure::kGeneral, 1, 1, diagonal, width);
        for (size_t k = 0; k < batch.row.size() && shape != PatternShape::kOther; ++k) {
          int32_t &i = batch.row[k], &j = batch.column[k];
          if ((i < j) == (shape == PatternShape::kLower)) std::swap(i, j);
        }
        batch.plan(false);
        REQUIRE(Plan(batch.words).summary[0].shape == shape);
        for (const LaneKernels* kernels : usable_kernels()) {
          INFO(std::string(kernels->name), " shape=", shape, " width=", width, " ", diagonal);
          TestPool pool;
          kernels->run_direct(batch.solve_job(false, false),
                              {LanesHold::kNothing, 1, 1, LapackTurn::kNone, 1}, pool.threads(1));
          batch.check_solutions(false);
        }
      }
    }
  }
}

// The diagonal's two halves are 1 / 2 and 1 / 2 + tiny, and all other entries are 1, so that
// A = ones + tiny I. The sums are inexact, and b, which adds up to zero, is tiny times x.
TEST_CASE_TEMPLATE("each instruction set refines in extra precision", T, EACH_DTYPE) {
  using R = PartOf<T>;
  constexpr int kOrder = 18;
  constexpr R kTiny = 1001 * std::numeric_limits<R>::epsilon() / 2;
  for (bool is_dense : {false, true}) {
    Batch<T> batch(kOrder, 1, Structure::kGeneral, 3, 2);
    batch.plan(is_dense);
    for (size_t k = 0; k < batch.values.size(); ++k) {
      const size_t entry = k % batch.row.size();
      batch.values[k] = batch.row[entry] == batch.column[entry] ? R{0.5} + k % 2 * kTiny : 1;
    }
    for (size_t k = 0; k < batch.b.size(); k += 2) batch.b[k + 1] = -batch.b[k];
    for (const LaneKernels* kernels : usable_kernels()) {
      for (LanesHold hold : {LanesHold::kNothing, LanesHold::kMembers, LanesHold::kColumns}) {
        if (is_dense && hold != LanesHold::kMembers && !has_lapack()) continue;
        for (bool transpose : {false, true}) {
          INFO(std::string(kernels->name), " dense=", is_dense, " lanes=", hold);
          TestPool pool;
          kernels->run_direct(batch.solve_job(false, transpose), {hold, 1, 1}, pool.threads(1));
          batch.check_solutions(transpose);
          for (size_t k = 0; k < batch.x.size(); ++k) {
            REQUIRE(std::abs(batch.x[k] * kTiny - batch.b[k]) <= kTargetError<R>);
          }
        }
      }
    }
  }
}

TEST_CASE_TEMPLATE("pivoting takes over where a stored factor is noise", T, EACH_DTYPE) {
  for (int n : {2, 9, 21, 40, 150}) {
    if (n > 20 && !has_lapack()) continue;  // larger fronts may call BLAS
    Batch<T> batch(n, n < 30 ? 1 : 0.3, Structure::kGeneral, 5, 3, 0);
    batch.plan(n < 30 && has_lapack());
    std::ranges::generate(batch.stored, [&] { return draw<T>(batch.random); });
    for (bool transpose : {false, true}) {
      TestPool pool;
      run_direct(batch.solve_job(true, transpose), pool.threads(3), kAmpleMemory);
      batch.check_solutions(transpose);
      CHECK(std::count(&batch.pivoted[0], &batch.pivoted[0] + 15, true) == 15);
    }
  }
}

TEST_CASE_TEMPLATE("extreme values give a status, and NaN exactly on failure", T, EACH_DTYPE) {
  using Limits = std::numeric_limits<typename Batch<T>::R>;
  const T extremes[] = {0,
                        1,
                        Limits::max(),
                        Limits::min(),
                        Limits::denorm_min(),
                        Limits::infinity(),
                        Limits::quiet_NaN()};
  for (int kind = 0; kind < 8; ++kind) {
    const int n = kind < 4 ? 4 : 16;
    Batch<T> batch(n, n == 4 ? 0.7 : 1, kStructures[kind % 4], n == 4 ? 3000 : 300, 1);
    batch.plan(has_lapack());
    for (auto* array : {&batch.values, &batch.b}) {
      for (T& value : *array) {
        if (batch.random() % (n == 4 ? 6 : 150) == 0)
          value = extremes[batch.random() % std::size(extremes)];
      }
    }
    TestPool pool;
    run_direct(batch.solve_job(false, false), pool.threads(2), kAmpleMemory);
    for (size_t k = 0; k < batch.x.size(); ++k) {
      const Status status = batch.status[k / n];
      REQUIRE((status >= Status::kSuccess && status <= Status::kIllConditioned));
      REQUIRE(std::isfinite(std::real(batch.x[k])) == (status == Status::kSuccess));
    }
  }
}

TEST_CASE("tight memory gives fewer lanes and threads, and then a refusal") {
  Batch<double> batch(60, 1, Structure::kGeneral, 64, 1);
  batch.join_halves(), batch.plan(false);
  TestPool pool;
  const Threads threads = pool.threads(4);
  const DirectJob job = batch.solve_job(false, false);
  const DirectSchedule ample = choose_schedule(job, threads, kAmpleMemory).schedule;
  const DirectSchedule tight = choose_schedule(job, threads, 1e5).schedule;
  CHECK((ample.lanes_hold == LanesHold::kMembers && ample.member_workers == 4));
  CHECK((tight.lanes_hold == LanesHold::kNothing && tight.member_workers == 1));
  run_direct(job, threads, 1e5);
  batch.check_solutions(false);
  CHECK_THROWS_AS(run_direct(job, threads, 1e4), TooLarge);

  std::ranges::fill(batch.stored, -1);
  CHECK_THROWS_WITH(run_direct(batch.solve_job(true, false), threads, 1e5),
                    doctest::Contains("a factor with pivoting needs"));
}

TEST_CASE("one matrix with many columns puts the columns in lanes and on all threads") {
  Batch<double> batch(60, 0.2, Structure::kGeneral, 1, 2000);
  TestPool pool;
  const auto chosen = choose_schedule(batch.solve_job(false, false), pool.threads(4), kAmpleMemory);
  CHECK((chosen.schedule.lanes_hold == LanesHold::kColumns && chosen.schedule.column_workers == 4));
}

TEST_CASE_TEMPLATE("each instruction set filters a block to the lowest pairs", T, EACH_DTYPE) {
  // M is A with three larger diagonal entries, so A^-1 M has values near 4, 3 and 2, and else 1.
  constexpr int kOrder = 2100, kWidth = 11, kWanted = 3;
  Batch<T> batch(kOrder, 0.5, Structure::kPositiveDefinite, 1, kWidth, 2, 4);
  TestPool pool;
  run_direct(batch.factor_job(), pool.threads(1), kAmpleMemory);
  std::vector<T> mass = batch.values;
  for (size_t k = 0; k < mass.size(); ++k) {
    if (batch.row[k] == batch.column[k] && batch.row[k] < kWanted) mass[k] *= 2 + batch.row[k];
  }
  std::vector<int32_t> indices = batch.row;
  indices.insert(indices.end(), batch.column.begin(), batch.column.end());
  const Plan plan(batch.words);
  const OrderedMass ordered(plan, indices);
  for (const LaneKernels* kernels : usable_kernels()) {
    INFO(std::string(kernels->name));
    std::vector<T> vectors(batch.b.size());
    std::vector<PartOf<T>> values(kWidth);
    int32_t most = 50, steps = 0, count = -1;
    PartOf<T> shift = 0, cut = 0;
    const FilterJob job{plan,
                        batch.structure,
                        dtype_of<T>(),
                        1,
                        batch.factors(),
                        ordered,
                        mass.data(),
                        std::ssize(mass),
                        kWidth,
                        kWanted,
                        1e-4,
                        batch.b.data(),
                        &most,
                        vectors.data(),
                        values.data(),
                        &steps,
                        {plan, batch.values.data(), mass.data(), &shift, &cut, &count}};
    kernels->run_filter(job, pool.threads(2), 1, 2);
    CHECK((count < 0 || count == kWanted));  // it counts only if it sees the gap in time
    CHECK(steps < most);
    for (int j = 0; j < kWanted; ++j) {
      CHECK(std::abs(values[j] - (4 - j)) < 1e-3);
      const T* x = &vectors[j * kOrder];
      CHECK(std::ranges::max_element(x, x + kOrder, {}, [](T z) { return std::abs(z); }) - x ==
            2 - j);
    }
  }
}

TEST_CASE_TEMPLATE("the two products are each other's transpose", T, EACH_DTYPE) {
  Batch<T> batch(11, 0.3, Structure::kGeneral, 3, 1);
  ProductJob job{11, 11, 1, dtype_of<T>()};
  const Coordinates entries{batch.row, batch.column};
  const auto sorted = sort_into_lines(batch.row, batch.column, 11);
  const Lines<TableView> rows{sorted.start, sorted.index, sorted.source};
  std::vector<T> y(batch.b.rbegin(), batch.b.rend()), product(y.size()), outer(batch.values.size());
  TestPool pool;
  sample_outer(job, entries, 3, y.data(), batch.b.data(), outer.data(), pool.threads(1));
  const T right = std::inner_product(outer.begin(), outer.end(), batch.values.begin(), T{});
  const auto left_side = [&](const auto& pattern, bool precise) {
    multiply(job, pattern, batch.layout(1), batch.values.data(), batch.b.data(), product.data(),
             precise, pool.threads(1));
    return std::inner_product(y.begin(), y.end(), product.begin(), T{});
  };
  for (const bool precise : {false, true}) {
    CHECK(std::abs(left_side(entries, precise) - right) < 1e-5 * std::abs(right));
    CHECK(std::abs(left_side(rows, precise) - right) < 1e-5 * std::abs(right));
  }

  job.columns = 10;
  CHECK_THROWS_AS(left_side(entries, false), std::invalid_argument);
}
