// From a pattern to its plan: pivots, merged entries, supernodal panels and their updates.
#include "core/analysis/analyse.h"

#include <limits>
#include <utility>

#include "core/analysis/pivot_order.h"
#include "core/analysis/plan.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

using Tables = PlanTables<OwnedTable>;

// Sends each input value to its place in the permuted matrix. Returns the rows below the
// diagonal that are coupled to each column.
Lists place_entries(std::span<const int32_t> row, std::span<const int32_t> column, Tables& plan) {
  const auto n = static_cast<int32_t>(plan.row_position.size());
  const auto permuted = [&](size_t k) {
    return std::pair(plan.row_position[row[k]], plan.column_position[column[k]]);
  };
  Lists below = collect_lists(n, [&](auto add) {
    for (size_t k = 0; k < row.size(); ++k) {
      if (const auto [i, j] = permuted(k); i != j) add(std::min(i, j), std::max(i, j));
    }
  });
  plan.couplings.reserve(below.items.size());
  for (int32_t j = 0; j < n; ++j) {
    for (int32_t i : below[j]) plan.couplings.push_back({i, j});
  }

  std::vector<bool> filled(n + 2 * below.items.size());
  plan.slots.resize(row.size());
  for (size_t k = 0; k < row.size(); ++k) {
    const auto [i, j] = permuted(k);
    const int64_t slot =
        i == j ? i : n + 2 * below.locate(std::min(i, j), std::max(i, j)) + (i < j);
    plan.slots[k] = static_cast<int32_t>(slot);
    filled[slot] = true;
  }
  const auto distinct = std::count(filled.begin(), filled.end(), true);
  plan.summary[0].has_gaps = distinct < std::ssize(filled);
  plan.summary[0].has_duplicates = distinct < std::ssize(row);
  return below;
}

// Cuts the columns into panels. Returns the panel of each column.
Indices cut_panels(const EliminationTree& tree, const Lists& below, Tables& plan) {
  const int32_t n = below.size();
  Indices panel_of(n);
  int32_t rows = 0, values = 0;
  for (int32_t first = 0, end = 0;; first = end) {
    plan.panels.push_back({first, rows, values, 0, static_cast<int32_t>(below.start[first])});
    if (first == n) return panel_of;
    do {
      panel_of[end] = static_cast<int32_t>(plan.panels.size() - 1);
      values += tree.length[end++];
    } while (end - first < kMaxPanelWidth && tree.parent[end - 1] == end &&
             tree.length[end - 1] == tree.length[end] + 1);
    rows += tree.length[end - 1] - 1;
  }
}

// A panel's rows are those of its own entries and of its children in the elimination tree.
void find_rows(const Indices& panel_of, Tables& plan) {
  const auto count = static_cast<int32_t>(plan.panels.size() - 1);
  Indices seen_by(panel_of.size(), kNone), first_child(count, kNone), sibling(count);
  plan.rows.reserve(plan.panels.back().first_row);
  for (int32_t p = 0; p < count; ++p) {
    const Panel &panel = plan.panels[p], &next = plan.panels[p + 1];
    const auto add = [&](int32_t row) {
      if (row >= next.first_column && std::exchange(seen_by[row], p) != p) plan.rows.push_back(row);
    };
    for (int32_t k = panel.first_coupling; k < next.first_coupling; ++k) add(plan.couplings[k].row);
    for (int32_t child = first_child[p]; child != kNone; child = sibling[child]) {
      for (int32_t k = plan.panels[child].first_row; k < plan.panels[child + 1].first_row; ++k) {
        add(plan.rows[k]);
      }
    }
    if (panel.first_row == next.first_row) continue;
    std::sort(plan.rows.begin() + panel.first_row, plan.rows.end());
    sibling[p] = std::exchange(first_child[panel_of[plan.rows[panel.first_row]]], p);
  }
}

// Each run of a panel's rows that falls within one later panel is an update of that panel.
void schedule_updates(const Indices& panel_of, Tables& plan) {
  const auto for_each_run = [&](auto visit) {
    for (int32_t source = 0; source + 1 < std::ssize(plan.panels); ++source) {
      const int32_t last = plan.panels[source + 1].first_row;
      for (int32_t begin = plan.panels[source].first_row, end = begin; begin < last; begin = end) {
        const int32_t target = panel_of[plan.rows[begin]];
        while (end < last && panel_of[plan.rows[end]] == target) ++end;
        visit(target, Update{source, begin, end - begin});
      }
    }
  };
  Indices next(plan.panels.size(), 0);
  for_each_run([&](int32_t target, Update) { ++next[target + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (size_t p = 0; p < next.size(); ++p) plan.panels[p].first_update = next[p];
  plan.updates.resize(next.back());
  for_each_run([&](int32_t target, Update update) { plan.updates[next[target]++] = update; });
}

}  // namespace

std::vector<int32_t> analyse(std::span<const int32_t> row, std::span<const int32_t> column,
                             int32_t n, bool symmetric, int64_t max_entries) {
  const auto each_entry = [&](auto add) {
    for (size_t k = 0; k < row.size(); ++k) add(column[k], row[k]);
  };
  const PivotOrder pivots = choose_pivots(collect_lists(n, each_entry), symmetric);
  // The tables are 32-bit, and the matrix has up to two slots for each entry of the triangle.
  const int64_t entries = pivots.tree.entries();
  const int64_t limit = std::min<int64_t>(max_entries, std::numeric_limits<int32_t>::max() / 2);
  if (entries > limit) throw TooLarge("the factor of this pattern", entries, limit, "entries");

  Tables plan;
  plan.summary = {{0, 0, static_cast<float>(pivots.tree.multiply_adds())}};
  plan.row_position = inverse_order(pivots.rows);
  plan.column_position = inverse_order(pivots.tree.order);
  const Indices panel_of = cut_panels(pivots.tree, place_entries(row, column, plan), plan);
  find_rows(panel_of, plan);
  schedule_updates(panel_of, plan);
  return flatten(std::move(plan));
}

}  // namespace jax_sla
