// The order in which a direct method eliminates, chosen to keep the fill small.
#pragma once

#include <functional>

#include "core/analysis/elimination_tree.h"

namespace jax_sla {

// Pivot k is the entry (rows[k], tree.order[k]).
struct PivotOrder {
  Indices rows;
  EliminationTree tree;
  const char* ordering;  // the name of the algorithm that found it
  Indices stages = {};   // of each of the caller's columns, if there are several
  int32_t lower_bandwidth = 0, upper_bandwidth = 0;  // as in `PlanSummary`
};

// A nested dissection order of a graph, from a library.
using Dissect = std::function<Indices(const Lists& graph)>;

// What the kernels allow an order to do.
enum class Freedom {
  kSymmetric,        // all pivots lie on the diagonal
  kAnyPivots,        // the factor has the pattern of that of B + B^T, for the permuted matrix B
  kBlockTriangular,  // only B's diagonal blocks are factored
};

// Static pivots for a square pattern, chosen without its values.
PivotOrder choose_pivots(const Lists& columns, Freedom freedom, const Dissect& dissect = nullptr);

}  // namespace jax_sla
