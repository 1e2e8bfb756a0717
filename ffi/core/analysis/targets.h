// Where the matrix's entries, and the products of each panel, go in a triangular factor.
#pragma once

#include "core/analysis/lists.h"
#include "core/analysis/plan.h"

namespace jax_sla {

// Fills `coupling_targets`, `updates` and `update_targets`. `panel_of` has each column's panel.
void find_targets(const Indices& panel_of, PlanTables<OwnedTable>& plan);

}  // namespace jax_sla
