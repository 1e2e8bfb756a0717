// The tables of a `ThreadBlockPlan` that schedule the factorisation and the solves, level by level.
#pragma once

#include "core/thread_block/plan.h"

namespace jax_sla {

struct LevelTables {
  std::vector<Level> levels;
  std::vector<LevelStep> steps;
  std::vector<FactorEntry> entries;
  std::vector<Line> lines;
  std::vector<Feed> feeds;
  std::vector<PanelPivot> pivots;
};

// `matrix` is in the plan's order. Throws TooLarge.
LevelTables schedule_levels(const Plan& plan, const CompressedRows<TableView>& matrix);

}  // namespace jax_sla
