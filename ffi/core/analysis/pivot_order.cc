// Fills the diagonal by a matching, and keeps the cheaper of two fill-reducing orders.
#include "core/analysis/pivot_order.h"

#include <optional>

#include "core/analysis/block_triangular.h"
#include "core/analysis/matching.h"
#include "core/analysis/minimum_degree.h"

namespace jax_sla {
namespace {

bool is_structurally_symmetric(const Lists& columns) {
  for (int32_t column = 0; column < columns.size(); ++column) {
    for (int32_t row : columns[column]) {
      if (!columns.contains(row, column)) return false;
    }
  }
  return true;
}

// In a saddle-point matrix, a constraint has no diagonal entry until an unknown of its own has
// been eliminated. Finds such a partner for every constraint; other nodes are their own.
std::optional<Indices> find_partners(const Lists& columns) {
  const int32_t n = columns.size();
  std::vector<bool> has_diagonal(n);
  for (int32_t j = 0; j < n; ++j) has_diagonal[j] = columns.contains(j, j);
  Indices constraints;
  for (int32_t j = 0; j < n; ++j) {
    if (!has_diagonal[j]) constraints.push_back(j);
  }
  const auto count = static_cast<int32_t>(constraints.size());
  const Lists candidates = collect_lists(count, [&](auto add) {
    for (int32_t k = 0; k < count; ++k) {
      for (int32_t row : columns[constraints[k]]) {
        if (has_diagonal[row]) add(k, row);
      }
    }
  });
  const auto found = cheapest_matching(candidates, n, std::vector<double>(candidates.items.size()));
  if (!found) return std::nullopt;
  Indices partner = identity_order(n);
  for (int32_t k = 0; k < count; ++k) partner[constraints[k]] = found->row_of_column[k];
  return partner;
}

void delay_until_partners(Indices& order, const Indices& partner) {
  const Indices position = inverse_order(order);
  const auto turn = [&](int32_t v) {
    return std::pair(std::max(position[v], position[partner[v]]), partner[v] != v);
  };
  const auto earlier = [&](int32_t a, int32_t b) { return turn(a) < turn(b); };
  if (!std::is_sorted(order.begin(), order.end(), earlier)) {
    std::stable_sort(order.begin(), order.end(), earlier);
  }
}

// A row for each column that keeps as much of the diagonal as it can. A structurally singular
// pattern has none; the numeric phase reports that.
Indices fill_the_diagonal(const Lists& columns) {
  std::vector<double> cost;
  cost.reserve(columns.items.size());
  for (int32_t column = 0; column < columns.size(); ++column) {
    for (int32_t row : columns[column]) cost.push_back(row == column ? 0 : 1);
  }
  const auto found = cheapest_matching(columns, columns.size(), cost);
  return found ? found->row_of_column : identity_order(columns.size());
}

// The given order, if the pattern is a narrow band that is at least half full, and fills up.
std::optional<PivotOrder> as_band(const Lists& columns) {
  constexpr int32_t kWidestBand = 16;  // on its narrower side; beyond it, supernodes are faster
  const int32_t n = columns.size();
  int32_t lower = 0, upper = 0;
  for (int32_t j = 0; j < n; ++j) {
    if (!columns.contains(j, j)) return std::nullopt;
    lower = std::max(lower, columns[j].back() - j), upper = std::max(upper, j - columns[j].front());
  }
  const int32_t narrower = std::min(lower, upper), width = std::max(lower, upper);
  if (narrower == 0 || narrower > kWidestBand || n < 8 * int64_t{width} ||
      n * (lower + upper + 1.0) > 1.5 * columns.items.size()) {
    return std::nullopt;
  }
  const Indices order = identity_order(n);
  EliminationTree tree = elimination_tree(symmetrised_graph(columns, order), order);
  for (int32_t j = 0; j < n; ++j) {
    if (tree.order[j] != j || tree.length[j] != std::min(width + 1, n - j)) return std::nullopt;
  }
  return PivotOrder{order, std::move(tree), "the given one, for a band", {}, lower, upper};
}

// Without the entries that lie outside the diagonal blocks.
Lists diagonal_blocks(const Lists& columns, const Indices& pivot_row, const Indices& stages) {
  const Indices stage_of_row = pick(stages, inverse_order(pivot_row));
  return collect_lists(columns.size(), [&](auto add) {
    for (int32_t column = 0; column < columns.size(); ++column) {
      for (int32_t row : columns[column]) {
        if (stage_of_row[row] == stages[column]) add(column, row);
      }
    }
  });
}

}  // namespace

PivotOrder choose_pivots(const Lists& columns, Freedom freedom, const Dissect& dissect) {
  if (auto band = as_band(columns)) return std::move(*band);
  const bool symmetric = freedom == Freedom::kSymmetric;
  const bool prefers_diagonal = symmetric || is_structurally_symmetric(columns);
  const auto partner = prefers_diagonal ? find_partners(columns) : std::nullopt;
  const Indices pivot_row =
      symmetric || partner ? identity_order(columns.size()) : fill_the_diagonal(columns);
  Indices stages;
  if (freedom == Freedom::kBlockTriangular && !partner) stages = find_stages(columns, pivot_row);
  if (std::ranges::all_of(stages, [](int32_t stage) { return stage == 0; })) stages = {};
  const Lists graph =
      stages.empty() ? symmetrised_graph(columns, pivot_row)
                     : symmetrised_graph(diagonal_blocks(columns, pivot_row, stages), pivot_row);

  const auto tree_for = [&](Indices order) {
    if (partner) delay_until_partners(order, *partner);
    return elimination_tree(graph, order);
  };
  // No order always wins, and one analysis serves many factorisations. Dissection takes several
  // times as long as the others, which only long columns repay.
  EliminationTree tree = tree_for(minimum_degree_order(graph, PivotScore::kDegree));
  const char* ordering = "approximate minimum degree";
  const bool has_fill = tree.entries() > graph.size() + std::ssize(graph.items) / 2;
  if (has_fill) {
    const bool dissects =
        dissect && tree.multiply_adds() >= std::max(0x1p26, 150.0 * tree.entries());
    EliminationTree other =
        tree_for(dissects ? dissect(graph) : minimum_degree_order(graph, PivotScore::kMeanFill));
    if (other.multiply_adds() < tree.multiply_adds()) {
      tree = std::move(other);
      ordering = dissects ? "nested dissection, by METIS" : "approximate minimum mean fill";
    }
  }
  if (!stages.empty()) {
    Indices by_stage = identity_order(graph.size());
    std::ranges::stable_sort(by_stage, {}, [&](int32_t j) { return stages[tree.order[j]]; });
    tree.renumber(by_stage);
  }
  return {pick(pivot_row, tree.order), std::move(tree), ordering, std::move(stages)};
}

}  // namespace jax_sla
