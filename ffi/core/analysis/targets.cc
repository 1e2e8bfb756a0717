// A small panel pushes its update to later ones by a table. Others are listed for those to pull.
#include "core/analysis/targets.h"

#include <limits>

#include "core/interrupt.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

using Tables = PlanTables<OwnedTable>;

bool is_blocked(const Tables& plan) { return plan.summary[0].storage == Storage::kBlocked; }

bool scatters(const Tables& plan, const PanelShape& panel) {
  return panel.is_small() && !is_blocked(plan);
}

void place_couplings(Tables& plan) {
  Indices row_offset(plan.row_position.size());
  plan.coupling_targets.reserve(plan.couplings.size());
  for (size_t p = 0; p + 1 < plan.panels.size(); ++p) {
    const Panel &panel = plan.panels[p], &next = plan.panels[p + 1];
    PanelShape(plan, p).map_rows(row_offset.data(), is_blocked(plan));
    for (int32_t k = panel.first_coupling; k < next.first_coupling; ++k) {
      const auto [i, j] = plan.couplings[k];
      plan.coupling_targets.push_back(panel.first_value + row_offset[i] + (j - panel.first_column));
    }
  }
}

// Calls visit(later panel, first, end) for each run of a panel's rows that are its columns.
template <class Visit>
void for_each_run(const PanelShape& panel, const Indices& panel_of, const Visit& visit) {
  for (int32_t first = 0, end = 0; first < panel.height; first = end) {
    const int32_t later = panel_of[panel.rows[first]];
    while (end < panel.height && panel_of[panel.rows[end]] == later) ++end;
    visit(later, first, end);
  }
}

void schedule_updates(const Indices& panel_of, Tables& plan) {
  const auto for_each_update = [&](auto visit) {
    for (int32_t p = 0; p + 1 < std::ssize(plan.panels); ++p) {
      const PanelShape source(plan, p);
      if (scatters(plan, source)) continue;
      for_each_run(source, panel_of, [&](int32_t target, int32_t first, int32_t end) {
        visit(target, Update{p, plan.panels[p].first_row + first, end - first});
      });
    }
  };
  Indices next(plan.panels.size(), 0);
  for_each_update([&](int32_t target, Update) { ++next[target + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (size_t p = 0; p < next.size(); ++p) plan.panels[p].first_update = next[p];
  plan.updates.resize(next.back());
  for_each_update([&](int32_t target, Update update) { plan.updates[next[target]++] = update; });
}

void list_targets(const Tables& plan, const Indices& panel_of, const PanelShape& source,
                  Indices& targets) {
  targets.resize(source.height * (source.height + 1) / 2);
  for_each_run(source, panel_of, [&](int32_t later, int32_t first, int32_t end) {
    const PanelShape panel(plan, later);
    const int64_t origin = panel.first_value - panel.first_column - source.first_value;
    const int32_t* below = panel.rows;
    for (int32_t i = first; i < source.height; ++i) {
      const int32_t row = source.rows[i];
      if (i >= end && *below != row)
        below = std::lower_bound(below, panel.rows + panel.height, row);
      const int64_t place =
          i < end ? row - panel.first_column : panel.width + (below++ - panel.rows);
      const int64_t start = origin + panel_row_offset(place, panel.width);
      for (int32_t j = first; j < std::min(end, i + 1); ++j) {
        targets[i * (i + 1) / 2 + j] = static_cast<int32_t>(start + source.rows[j]);
      }
    }
  });
}

// A panel shares the table of the one before if they are equal, as they are all along a band.
void tabulate_scatters(const Indices& panel_of, Tables& plan) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  auto& all = plan.update_targets;
  Indices targets, last;
  for (size_t p = 0; p + 1 < plan.panels.size(); ++p) {
    Interruptible::check();
    const PanelShape source(plan, p);
    if (!scatters(plan, source)) continue;
    list_targets(plan, panel_of, source, targets);
    if (targets != last) all.insert(all.end(), targets.begin(), targets.end());
    if (std::ssize(all) > kMost)
      throw TooLarge("the plan of this pattern", all.size(), kMost, "words");
    plan.panels[p].first_target = length(all) - length(targets);
    std::swap(targets, last);
  }
}

// A panel is assembled shortly before anything is first subtracted from it, so that it is still in
// the cache then. Neighbouring panels share a turn, which makes the loops long.
void schedule_assemblies(const Indices& panel_of, Tables& plan) {
  constexpr int64_t kValuesInTurn = 4096;
  const int32_t count = length(plan.panels) - 1;
  Indices turn_of(count, count);
  const BlockStage* stage = plan.stages.data();
  for (int32_t p = 0, turn = 0; p < count; ++p) {
    const PanelShape panel(plan, p);
    if (p == stage[1].first_panel) ++stage, turn = p;
    if (panel.first_value - plan.panels[turn].first_value >= kValuesInTurn) turn = p;
    turn_of[p] = std::min(turn_of[p], turn);
    for (int64_t i = 0; i < panel.height && panel.is_small(); ++i) {
      int32_t& later = turn_of[panel_of[panel.rows[i]]];
      later = std::min(later, turn);
    }
    if (p == 0 || turn_of[p] != turn_of[p - 1]) plan.assemblies.push_back({turn_of[p], p, p});
    ++plan.assemblies.back().end_panel;
  }
  std::ranges::stable_sort(plan.assemblies, {}, &Assembly::turn);
  plan.assemblies.push_back({count, count, count});
}

}  // namespace

void find_targets(const Indices& panel_of, Tables& plan) {
  place_couplings(plan);
  schedule_updates(panel_of, plan);
  tabulate_scatters(panel_of, plan);
  if (!is_blocked(plan)) schedule_assemblies(panel_of, plan);
}

}  // namespace jax_sla
