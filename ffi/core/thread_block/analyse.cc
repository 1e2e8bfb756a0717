// Adds the tables that a thread block needs to the analyses of the CPU.
#include "core/thread_block/analyse.h"

#include "core/thread_block/levels.h"

namespace jax_sla {
namespace {

// Owns the tables that a `ThreadBlockPlan` adds to a `RowPlan`.
class Builder {
 public:
  ThreadBlockPlan plan;

  explicit Builder(const RowPlan& rows)
      : sources_(collect_lists(static_cast<int32_t>(rows.entry_count()),
                               [&](auto add) {
                                 for (int32_t k = 0; k < rows.value_count(); ++k)
                                   add(rows.slots[k], k);
                               })),
        source_start_(sources_.start.begin(), sources_.start.end()) {
    static_cast<RowPlan&>(plan) = rows;
    plan.slots = {}, plan.source_start = source_start_, plan.sources = sources_.items;
  }

 private:
  Lists sources_;
  Indices source_start_;
};

FlatThreadBlockPlan flatten(ThreadBlockPlan plan) {
  FlatThreadBlockPlan flat{flatten_tables(plan.kLayoutTag, plan), {plan.kLayoutTag}};
  plan.for_each_table(
      [&](auto table) { flat.outline.push_back(static_cast<int32_t>(table.size())); });
  for (int64_t each : {plan.bandwidth, plan.border})
    flat.outline.push_back(static_cast<int32_t>(each));
  return flat;
}

// The rows of L, and with `upper` those of L + U.
Lists filled_pattern(const Plan& plan, bool upper) {
  return collect_lists(static_cast<int32_t>(plan.size()), [&](auto add) {
    for (int64_t p = 0; p < plan.panel_count(); ++p) {
      const PanelShape panel(plan, p);
      const auto end = static_cast<int32_t>(panel.first_column + panel.width);
      for (int32_t j = plan.panels[p].first_column; j < end; ++j) {
        const auto add_row = [&](int32_t i) { upper ? (add(i, j), add(j, i)) : add(i, j); };
        for (int32_t i = j; i < end; ++i) add_row(i);
        std::for_each_n(panel.rows, panel.height, add_row);
      }
    }
  });
}

}  // namespace

FlatThreadBlockPlan krylov_thread_block_plan(const RowPlan& rows) {
  return flatten(Builder(rows).plan);
}

FlatThreadBlockPlan direct_thread_block_plan(const Plan& analysis, std::span<const int32_t> row,
                                             std::span<const int32_t> column, FactorTables tables) {
  if (analysis.is_dense() || !analysis.outer.empty() ||
      (analysis.is_blocked() && tables == FactorTables::kLevels)) {
    throw std::invalid_argument("the plan is for other kernels");
  }
  const auto n = static_cast<int32_t>(analysis.size());
  const auto words = compress_rows(pick(analysis.row_position, row),
                                   pick(analysis.column_position, column), n, n, true);
  Builder builder{RowPlan(words)};
  ThreadBlockPlan& plan = builder.plan;
  const Band band = band_order(plan.plain, kLargestBand / (2 * sizeof(double)));
  plan.transposed = {};
  plan.row_position = analysis.row_position, plan.column_position = analysis.column_position;
  plan.band_position = band.position, plan.bandwidth = band.width, plan.border = band.border;

  if (tables == FactorTables::kOwnAnalysis) return flatten(plan);
  if (tables == FactorTables::kLevels) {
    const LevelTables made = LevelScheduler(analysis, plan.plain).run();
    plan.levels = made.levels, plan.steps = made.steps, plan.entries = made.entries;
    plan.lines = made.lines, plan.feeds = made.feeds, plan.pivots = made.pivots;
    plan.panel_rows = analysis.rows;
    return flatten(plan);
  }
  const Lists filled = filled_pattern(analysis, tables == FactorTables::kFilledPattern);
  const Indices start(filled.start.begin(), filled.start.end()), identity = identity_order(n);
  plan.filled = {start, filled.items, {}}, plan.identity = identity;
  return flatten(plan);
}

}  // namespace jax_sla
