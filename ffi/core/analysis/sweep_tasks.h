// Cuts the triangular solves with one factor into tasks for threads.
#pragma once

#include "core/analysis/plan.h"

namespace jax_sla {

// Fills the tables of tasks, from the panels, their rows and the stages. The cut depends on the
// pattern alone, so a solve rounds alike on any number of threads.
void cut_into_tasks(PlanTables<OwnedTable>& plan);

}  // namespace jax_sla
