// Each step of the analysis against brute force.
#include <doctest/doctest.h>

#include <cmath>
#include <random>

#include "core/analysis/analyse.h"
#include "core/analysis/matching.h"
#include "core/analysis/minimum_degree.h"
#include "core/analysis/pivot_order.h"
#include "core/analysis/plan.h"
#include "core/too_large.h"

using namespace jax_sla;

namespace {

Lists random_columns(int n, double density, unsigned seed) {
  return collect_lists(n, [&](auto add) {
    std::mt19937 random(seed);
    for (int k = 0; k < n * n; ++k) {
      if (std::bernoulli_distribution(density)(random)) add(k / n, k % n);
    }
  });
}

// joined[j][i] says whether L has an entry in row i of column j, for i > j.
std::vector<std::vector<bool>> eliminate(const Lists& graph, const Indices& order) {
  const int n = graph.size();
  std::vector joined(n, std::vector<bool>(n));
  for (int j = 0; j < n; ++j) {
    for (int i = j + 1; i < n; ++i) joined[j][i] = graph.contains(order[j], order[i]);
  }
  for (int k = 0; k < n; ++k) {
    for (int j = k + 1; j < n; ++j) {
      for (int i = j + 1; joined[k][j] && i < n; ++i) joined[j][i] = joined[j][i] || joined[k][i];
    }
  }
  return joined;
}

}  // namespace

TEST_CASE("orders are permutations, and trees match dense elimination") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const int n = seed % 50;
    const Lists graph =
        symmetrised_graph(random_columns(n, 0.03 * (seed % 7), seed), identity_order(n));
    const Indices order =
        minimum_degree_order(graph, seed % 2 ? PivotScore::kDegree : PivotScore::kMeanFill);
    const EliminationTree tree = elimination_tree(graph, order);
    REQUIRE(std::ranges::is_permutation(tree.order, identity_order(n)));

    const auto joined = eliminate(graph, tree.order), before = eliminate(graph, order);
    int64_t entries = n;
    for (int j = 0; j < n; ++j) {
      const auto first = std::ranges::find(joined[j], true) - joined[j].begin();
      CHECK(tree.parent[j] == (first == n ? kNone : first));
      CHECK(tree.length[j] == 1 + std::ranges::count(joined[j], true));
      entries += std::ranges::count(before[j], true);
    }
    CHECK(tree.entries() == entries);
  }
}

TEST_CASE("a column order fills A^T A about as little as an order made for that") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const int n = 3 * (seed % 50);
    const Lists columns = random_columns(n, seed % 31 == 0 ? 1 : 0.005 * (seed % 7), seed);
    const Lists normal = collect_lists(n, [&](auto add) {
      for (int i = 0; i < n; ++i) {
        for (int j = 0; j < n; ++j) {
          const auto is_shared = [&](int row) { return columns.contains(j, row); };
          if (i != j && std::ranges::any_of(columns[i], is_shared)) add(i, j);
        }
      }
    });
    const Indices order = column_order(columns);
    REQUIRE(std::ranges::is_permutation(order, identity_order(n)));
    const Indices direct = minimum_degree_order(normal, PivotScore::kDegree);
    CHECK(elimination_tree(normal, order).entries() <=
          1.25 * elimination_tree(normal, direct).entries());
  }
}

TEST_CASE("a tree and a star have no fill, and a grid has about n log n") {
  const int n = 100 * 100;
  const Lists forest = collect_lists(n, [&](auto add) {
    for (int v = 0; v < n; ++v) add(v, v), add(v, v < n / 2 ? v / 2 : n / 2);
  });
  CHECK(choose_pivots(forest, Freedom::kSymmetric).tree.entries() == 2 * n - 2);
  const Lists grid = collect_lists(n, [&](auto add) {
    for (int v = 0; v < n; ++v)
      add(v, v), add(v, v % 100 ? v - 1 : v), add(v, v < 100 ? v : v - 100);
  });
  CHECK(choose_pivots(grid, Freedom::kSymmetric).tree.entries() < 1.4 * n * std::log2(n));
}

TEST_CASE("matchings are the cheapest, and their prices prove it") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const int n = 1 + seed % 6;
    const Lists columns = random_columns(n, 0.6, seed);
    std::mt19937 random(seed);
    std::vector<double> cost(columns.items.size());
    for (double& entry : cost) entry = random() % 5 - 2.0;
    const auto total = [&](const Indices& rows) {
      double sum = 0;
      for (int j = 0; j < n; ++j) {
        sum += columns.contains(j, rows[j]) ? cost[columns.locate(j, rows[j])] : INFINITY;
      }
      return sum;
    };
    double least = INFINITY;
    Indices rows = identity_order(n);
    do least = std::min(least, total(rows));
    while (std::next_permutation(rows.begin(), rows.end()));

    const auto found = cheapest_matching(columns, n, cost);
    REQUIRE(found.has_value() == std::isfinite(least));
    if (!found) continue;
    CHECK(std::ranges::is_permutation(found->row_of_column, rows));
    CHECK(total(found->row_of_column) == least);
    for (int j = 0; j < n; ++j) {
      for (int i : columns[j]) {
        const double slack =
            cost[columns.locate(j, i)] - found->row_price[i] - found->column_price[j];
        CHECK((i == found->row_of_column[j] ? slack == 0 : slack >= 0));
      }
    }
  }
}

TEST_CASE("too much fill, and damaged plans, are refused") {
  const Indices row = {0, 1, 1, 0}, column = {0, 0, 1, 1};
  const PivotOrder pivots = analyse(row, column, 2, Freedom::kAnyPivots);
  CHECK_THROWS_AS(sparse_plan(row, column, pivots, false, 2), TooLarge);
  Indices words = sparse_plan(row, column, pivots, false, 3);
  CHECK(Plan(words).triangle_size() == 3);
  for (size_t size = 0; size < words.size(); ++size) {
    CHECK_THROWS_AS(Plan{std::span(words).first(size)}, std::invalid_argument);
  }
  ++words[0];
  CHECK_THROWS_AS(Plan{words}, std::invalid_argument);
}
