// A task is a range of panels: some small subtrees, or a chain above those.
#include "core/analysis/sweep_tasks.h"

#include <numeric>

namespace jax_sla {
namespace {

// In units of one entry of the factor, which takes about a quarter of a nanosecond.
constexpr double kLeastTask = 1e5, kMostTasks = 32;

class TaskCutter {
 public:
  explicit TaskCutter(PlanTables<OwnedTable>& plan)
      : plan_(plan), panel_of_(plan.row_position.size()), seen_by_(panel_of_.size(), kNone) {
    for (int32_t p = 0; p + 1 < std::ssize(plan.panels); ++p) {
      std::fill(panel_of_.begin() + first_column(p), panel_of_.begin() + first_column(p + 1), p);
    }
  }

  void add_stage(int32_t first, int32_t end) {
    double total = 0;
    for (int32_t p = first; p < end; ++p) total += weight(p);
    if (total < 3 * kLeastTask) return;
    std::vector<Range> ranges = cut(first, end, std::max(total / kMostTasks, kLeastTask));
    if (ranges.size() == 1) return;
    if (plan_.row_order.empty()) {
      plan_.row_order = inverse_order(plan_.row_position);
      plan_.column_order = inverse_order(plan_.column_position);
    }
    find_homes(ranges, total);
    add_tasks(ranges);
  }

 private:
  struct Range {
    int32_t first, end;
    double urgency;  // its weight, and then that of the heaviest chain of tasks from it on
    float home = 0;
    Indices boundary = {};
  };

  int32_t first_column(int32_t panel) const { return plan_.panels[panel].first_column; }

  double weight(int32_t index) const {
    const PanelShape panel(plan_, index);
    return (panel.width + 6.0) * (panel.height + panel.width / 2.0) + 20 * panel.width;
  }

  template <class Visit>
  void for_each_row(int32_t first, int32_t end, const Visit& visit) const {
    for (int32_t k = plan_.panels[first].first_row; k < plan_.panels[end].first_row; ++k) {
      visit(plan_.rows[k]);
      if (!plan_.columns.empty()) visit(plan_.columns[k]);
    }
  }

  std::vector<Range> cut(int32_t first, int32_t end, double grain) const {
    const int32_t count = end - first;
    Indices parent(count, count), heavy_children(count + 1);
    std::vector<double> subtree(count + 1);
    for (int32_t p = 0; p < count; ++p) {
      for_each_row(first + p, first + p + 1,
                   [&](int32_t row) { parent[p] = std::min(parent[p], panel_of_[row] - first); });
      subtree[parent[p]] += subtree[p] += weight(first + p);
      heavy_children[parent[p]] += subtree[p] > grain;
    }
    const auto is_heavy = [&](int32_t p) { return p == count || subtree[p] > grain; };

    std::vector<Range> ranges;
    int32_t reach = 0;  // the last panel that a light subtree of this range goes on to
    for (int32_t p = 0; p < count; ++p) {
      const bool is_new =
          p == 0 ||
          (is_heavy(p) ? heavy_children[p] > is_heavy(p - 1) ||
                             (!is_heavy(p - 1) && ranges.back().urgency > grain)
                       : is_heavy(p - 1) || (reach < p && ranges.back().urgency > grain / 2));
      if (is_new) ranges.push_back({first + p, 0, 0});
      ranges.back().end = first + p + 1, ranges.back().urgency += weight(first + p);
      if (!is_heavy(parent[p])) reach = std::max(reach, parent[p]);
    }
    return ranges;
  }

  // Lines the ranges up by their mean row. Each home is the middle of its range's share of work.
  void find_homes(std::vector<Range>& ranges, double total) const {
    std::vector<std::pair<double, Range*>> line;
    for (Range& range : ranges) {
      const auto first = plan_.row_order.begin() + first_column(range.first),
                 end = plan_.row_order.begin() + first_column(range.end);
      line.emplace_back(std::accumulate(first, end, 0.0) / (end - first), &range);
    }
    std::ranges::sort(line);
    double before = 0;
    for (const auto& [_, range] : line) {
      range->home = static_cast<float>((before + range->urgency / 2) / total);
      before += range->urgency;
    }
  }

  // Calls visit(later range, first, end) for each run of a boundary that lies in one range.
  template <class Visit>
  void for_each_run(const std::vector<Range>& ranges, const Indices& boundary,
                    const Visit& visit) const {
    for (int32_t first = 0, end = 0; first < std::ssize(boundary); first = end) {
      const auto later =
          std::ranges::upper_bound(ranges, panel_of_[boundary[first]], {}, &Range::end);
      while (end < std::ssize(boundary) && boundary[end] < first_column(later->end)) ++end;
      visit(static_cast<int32_t>(later - ranges.begin()), first, end);
    }
  }

  // The most urgent come first. That also puts each task before those that it updates.
  void add_tasks(std::vector<Range>& ranges) {
    for (auto range = ranges.rbegin(); range != ranges.rend(); ++range) {
      for_each_row(range->first, range->end, [&](int32_t row) {
        if (row < first_column(range->end) || seen_by_[row] == range->first) return;
        seen_by_[row] = range->first, range->boundary.push_back(row);
      });
      std::ranges::sort(range->boundary);
      double after = 0;
      for_each_run(ranges, range->boundary, [&](int32_t later, int32_t, int32_t) {
        after = std::max(after, ranges[later].urgency);
      });
      range->urgency += after;
    }
    Indices order = identity_order(static_cast<int32_t>(ranges.size()));
    std::ranges::stable_sort(order, {}, [&](int32_t k) { return -ranges[k].urgency; });
    const Indices place = inverse_order(order);

    std::vector<std::vector<Spill>> spills(ranges.size());
    for (int32_t k : order) {
      const Range& range = ranges[k];
      const int32_t offset = length(plan_.boundaries);
      plan_.tasks.push_back({range.first, range.end, offset, length(plan_.spills),
                             length(plan_.updated_tasks), range.home});
      plan_.boundaries.insert(plan_.boundaries.end(), range.boundary.begin(), range.boundary.end());
      plan_.spills.insert(plan_.spills.end(), spills[k].begin(), spills[k].end());
      for_each_run(ranges, range.boundary, [&](int32_t later, int32_t first, int32_t end) {
        spills[later].push_back({place[k], offset + first, offset + end});
        plan_.updated_tasks.push_back(place[later]);
      });
    }
  }

  PlanTables<OwnedTable>& plan_;
  Indices panel_of_, seen_by_;
};

}  // namespace

void cut_into_tasks(PlanTables<OwnedTable>& plan) {
  TaskCutter cutter(plan);
  for (BlockStage* stage = plan.stages.data();; ++stage) {
    stage->first_task = length(plan.tasks);
    if (stage == &plan.stages.back()) break;
    cutter.add_stage(stage->first_panel, stage[1].first_panel);
  }
  plan.tasks.push_back(
      {0, 0, length(plan.boundaries), length(plan.spills), length(plan.updated_tasks)});
}

}  // namespace jax_sla
