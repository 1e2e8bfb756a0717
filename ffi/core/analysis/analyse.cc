// From a pattern to its plan: pivots, merged entries, and supernodal panels.
#include "core/analysis/analyse.h"

#include <limits>
#include <tuple>
#include <utility>

#include "core/analysis/amalgamation.h"
#include "core/analysis/plan.h"
#include "core/analysis/sweep_tasks.h"
#include "core/analysis/targets.h"
#include "core/interrupt.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

using Tables = PlanTables<OwnedTable>;

// The tables are 32-bit, and the matrix has up to two slots for each entry of the triangle.
void refuse_above(int64_t max_entries, int64_t entries) {
  const int64_t limit = std::min<int64_t>(max_entries, std::numeric_limits<int32_t>::max() / 2);
  if (entries > limit) throw TooLarge("the factor of this pattern", entries, limit, "entries");
}

// Where each supernode starts, and then the end.
Indices find_supernodes(const EliminationTree& tree) {
  Indices starts{0};
  for (int32_t end = 1; end <= std::ssize(tree.order); ++end) {
    if (tree.parent[end - 1] != end || tree.length[end - 1] != tree.length[end] + 1)
      starts.push_back(end);
  }
  return starts;
}

// Cuts each supernode into panels: of equal widths for BLAS. Returns the panel of each column.
Indices cut_panels(const Indices& supernodes, bool is_blocked, Tables& plan) {
  Indices panel_of(supernodes.back());
  for (size_t s = 0; s + 1 < supernodes.size(); ++s) {
    const int32_t end = supernodes[s + 1], columns = end - supernodes[s];
    const int32_t pieces = (columns + kMaxBlockedWidth - 1) / kMaxBlockedWidth;
    const int32_t width =
        is_blocked ? ((columns + pieces - 1) / pieces + 7) / 8 * 8 : kMaxPanelWidth;
    for (int32_t first = supernodes[s]; first < end; first += width) {
      std::fill_n(&panel_of[first], std::min(width, end - first),
                  static_cast<int32_t>(plan.panels.size()));
      plan.panels.push_back({first, 0, 0, 0, 0, 0});
    }
  }
  plan.panels.push_back({supernodes.back(), 0, 0, 0, 0, 0});
  return panel_of;
}

// Lists the couplings, and sends each input value to its slot in the permuted matrix.
void place_entries(std::span<const int32_t> row, std::span<const int32_t> column,
                   const Indices& panel_of, const Indices& stage_of, Tables& plan) {
  const auto n = static_cast<int32_t>(panel_of.size());
  const auto is_outer = [&](int32_t i, int32_t j) {
    return !stage_of.empty() && stage_of[i] != stage_of[j];
  };
  const auto permuted = [&](size_t k) {
    return std::pair(plan.row_position[row[k]], plan.column_position[column[k]]);
  };
  const Lists below = collect_lists(n, [&](auto add) {
    for (size_t k = 0; k < row.size(); ++k) {
      const auto [i, j] = permuted(k);
      if (i != j && !is_outer(i, j)) add(std::min(i, j), std::max(i, j));
    }
  });
  const Lists outer = collect_lists(length(stage_of), [&](auto add) {
    for (size_t k = 0; k < row.size() && !stage_of.empty(); ++k) {
      if (const auto [i, j] = permuted(k); is_outer(i, j)) add(i, j);
    }
  });
  plan.stages = {{0, 0, 0}};
  for (int32_t i = 0; i < outer.size(); ++i) {
    if (i > 0 && is_outer(i, i - 1)) plan.stages.push_back({panel_of[i], length(plan.outer), 0});
    for (int32_t j : outer[i]) plan.outer.push_back({i, j});
  }
  plan.stages.push_back({length(plan.panels) - 1, length(plan.outer), 0});
  plan.couplings.reserve(below.items.size());
  for (int32_t j = 0; j < n; ++j) {
    for (int32_t i : below[j]) plan.couplings.push_back({i, j});
  }
  for (Panel& panel : plan.panels) {
    panel.first_coupling = static_cast<int32_t>(below.start[panel.first_column]);
  }
  const auto start = [&](size_t p) {
    return plan.couplings.begin() + plan.panels[p].first_coupling;
  };
  for (size_t p = 0; p + 1 < plan.panels.size(); ++p) std::sort(start(p), start(p + 1));

  const int64_t first_outer = n + 2 * std::ssize(plan.couplings);
  refuse_above(std::numeric_limits<int32_t>::max(), (first_outer + std::ssize(plan.outer)) / 2);
  std::vector<bool> filled(first_outer + plan.outer.size());
  const auto slot_of = [&](int32_t i, int32_t j) -> int64_t {
    if (i == j) return i;
    if (is_outer(i, j)) return first_outer + outer.locate(i, j);
    const Coupling coupling{std::max(i, j), std::min(i, j)};
    const int32_t p = panel_of[coupling.column];
    return n + 2 * (std::lower_bound(start(p), start(p + 1), coupling) - start(0)) + (i < j);
  };
  plan.slots.resize(row.size());
  for (size_t k = 0; k < row.size(); ++k) {
    plan.slots[k] = static_cast<int32_t>(std::apply(slot_of, permuted(k)));
    filled[plan.slots[k]] = true;
  }
  const auto distinct = std::count(filled.begin(), filled.end(), true);
  plan.summary[0].has_gaps = distinct < std::ssize(filled);
  plan.summary[0].has_duplicates = distinct < std::ssize(row);
}

// A panel's rows are those of its own entries and of its children in the elimination tree.
void find_rows(const Indices& panel_of, Tables& plan) {
  const auto count = static_cast<int32_t>(plan.panels.size() - 1);
  Indices seen_by(panel_of.size(), kNone), first_child(count, kNone), sibling(count);
  for (int32_t p = 0; p < count; ++p) {
    Interruptible::check();
    Panel &panel = plan.panels[p], &next = plan.panels[p + 1];
    const auto add = [&](int32_t row) {
      if (row >= next.first_column && std::exchange(seen_by[row], p) != p) plan.rows.push_back(row);
    };
    for (int32_t k = panel.first_coupling; k < next.first_coupling; ++k) add(plan.couplings[k].row);
    for (int32_t child = first_child[p]; child != kNone; child = sibling[child]) {
      for (int32_t k = plan.panels[child].first_row; k < plan.panels[child + 1].first_row; ++k) {
        add(plan.rows[k]);
      }
    }
    next.first_row = static_cast<int32_t>(plan.rows.size());
    if (panel.first_row == next.first_row) continue;
    std::sort(plan.rows.begin() + panel.first_row, plan.rows.end());
    sibling[p] = std::exchange(first_child[panel_of[plan.rows[panel.first_row]]], p);
  }
}

// Returns the size of a triangular factor, which the offsets hold only if it is not refused.
int64_t place_panels(bool is_blocked, Tables& plan) {
  int64_t values = 0;
  for (size_t p = 0;; ++p) {
    plan.panels[p].first_value = static_cast<int32_t>(values);
    if (p + 1 == plan.panels.size()) return values;
    const PanelShape panel(plan, p);
    const int64_t rows = panel.width + panel.height;
    values += is_blocked ? rows * panel.width : panel_row_offset(rows, panel.width);
  }
}

PatternShape shape_of(const Lines<OwnedTable>& rows) {
  bool is_lower = true, is_upper = true;
  for (int32_t i = 0; i < rows.size(); ++i) {
    const int32_t first = rows.start[i], end = rows.start[i + 1];
    is_lower &= first < end && rows.index[end - 1] == i;
    is_upper &= first < end && rows.index[first] == i;
  }
  return is_lower ? PatternShape::kLower : is_upper ? PatternShape::kUpper : PatternShape::kOther;
}

// Compresses the pattern in the caller's order, and links its entries to their slots.
void list_entries(std::span<const int32_t> row, std::span<const int32_t> column, Tables& plan) {
  const int32_t n = length(plan.row_position);
  const Lines<OwnedTable> sorted = sort_into_lines(row, column, n);
  const bool is_in_order = sorted.source.empty() && !plan.summary[0].has_duplicates;
  Lines<OwnedTable>& rows = plan.by_rows;
  Indices row_of;
  if (!is_in_order) plan.entries.resize(row.size());
  for (int32_t i = 0; i < n; ++i) {
    rows.start.push_back(length(rows.index));
    for (int32_t k = sorted.start[i]; k < sorted.start[i + 1]; ++k) {
      const int32_t value = sorted.source.empty() ? k : sorted.source[k];
      if (k == sorted.start[i] || sorted.index[k] != sorted.index[k - 1]) {
        rows.index.push_back(sorted.index[k]), row_of.push_back(i);
        if (!is_in_order) plan.entry_slots.push_back(plan.slots[value]);
      }
      if (!is_in_order) plan.entries[value] = length(rows.index) - 1;
    }
  }
  rows.start.push_back(length(rows.index));
  plan.summary[0].shape = shape_of(rows);
  Lines<OwnedTable>& columns = plan.by_columns = sort_into_lines(rows.index, row_of, n);
  if (columns.source.empty()) columns.source = identity_order(length(rows.index));
  plan.summary[0].has_ragged_groups =
      group_lines(rows, plan.row_groups) + group_lines(columns, plan.column_groups);
  if (columns.start == rows.start && columns.index == rows.index)
    columns.start = columns.index = {};
}

// Fowler, Noll and Vo's hash, with a shift that carries the high bits back down.
void take_fingerprint(Tables& plan) {
  uint64_t hash = static_cast<uint64_t>(plan.summary[0].storage);
  for (const Indices* table : {&plan.row_position, &plan.column_position, &plan.by_rows.start,
                               &plan.by_rows.index, &plan.slots}) {
    for (int32_t word : *table) hash = (hash ^ hash >> 32 ^ word) * 0x100000001b3 + 1;
  }
  std::memcpy(plan.summary[0].fingerprint, &hash, sizeof hash);
}

Tables dense_tables(int32_t n, Storage storage) {
  Tables plan;
  plan.summary = {{storage, 0, 0, 0}};
  plan.row_position = plan.column_position = identity_order(n);
  return plan;
}

}  // namespace

std::vector<int32_t> scattered_plan(std::span<const int32_t> row, std::span<const int32_t> column,
                                    int32_t n, int64_t max_entries) {
  refuse_above(max_entries, n * (n + int64_t{1}) / 2);
  Tables plan = dense_tables(n, Storage::kScatteredToDense);
  for (size_t k = 0; k < row.size(); ++k) plan.places.push_back({row[k], column[k]});
  std::vector<bool> filled(int64_t{n} * n);
  for (const auto [i, j] : plan.places) {
    plan.summary[0].has_duplicates |= filled[int64_t{n} * i + j];
    filled[int64_t{n} * i + j] = true;
  }
  return flatten_tables(Plan::kLayoutTag, plan);
}

std::vector<int32_t> dense_plan(int32_t n) {
  return flatten_tables(Plan::kLayoutTag, dense_tables(n, Storage::kDense));
}

PivotOrder analyse(std::span<const int32_t> row, std::span<const int32_t> column, int32_t n,
                   Freedom freedom, const Dissect& dissect) {
  const auto each_entry = [&](auto add) {
    for (size_t k = 0; k < row.size(); ++k) add(column[k], row[k]);
  };
  return choose_pivots(collect_lists(n, each_entry), freedom, dissect);
}

std::vector<int32_t> sparse_plan(std::span<const int32_t> row, std::span<const int32_t> column,
                                 PivotOrder pivots, bool is_blocked, int64_t max_entries) {
  refuse_above(max_entries, pivots.tree.entries());
  const double work = pivots.tree.multiply_adds();
  const bool is_band = pivots.lower_bandwidth > 0 && !is_blocked;
  const Indices supernodes = is_blocked ? amalgamate(pivots)
                             : is_band  ? identity_order(length(pivots.rows) + 1)
                                        : find_supernodes(pivots.tree);

  Tables plan;
  plan.summary = {{is_blocked ? Storage::kBlocked : Storage::kSupernodal, 0, 0,
                   static_cast<float>(work), is_band * pivots.lower_bandwidth,
                   is_band * pivots.upper_bandwidth}};
  plan.row_position = inverse_order(pivots.rows);
  plan.column_position = inverse_order(pivots.tree.order);
  const Indices panel_of = cut_panels(supernodes, is_blocked, plan);
  const Indices stage_of =
      pivots.stages.empty() ? Indices{} : pick(pivots.stages, pivots.tree.order);
  place_entries(row, column, panel_of, stage_of, plan);
  find_rows(panel_of, plan);
  refuse_above(max_entries, place_panels(is_blocked, plan));
  find_targets(panel_of, plan);
  if (!is_band) cut_into_tasks(plan);
  list_entries(row, column, plan);
  take_fingerprint(plan);
  return flatten_tables(Plan::kLayoutTag, plan);
}

}  // namespace jax_sla
