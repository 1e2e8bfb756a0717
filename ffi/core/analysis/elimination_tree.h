// The elimination tree of a symmetric pattern, which gives the size and cost of its factor.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// Columns are numbered in a postorder, in which a parent directly follows its longest child.
struct EliminationTree {
  Indices order;   // the graph's node for each column
  Indices parent;  // the first row below the diagonal in each column of L, or kNone
  Indices length;  // the entries in each column of L, with the diagonal

  int64_t entries() const;
  double multiply_adds() const;  // of a symmetric factorisation

  // Column k becomes the one that was `old[k]`. Each must still come before its parent.
  void renumber(const Indices& old);
};

// The tree for eliminating `graph` in `order`, in nearly linear time whatever the fill.
EliminationTree elimination_tree(const Lists& graph, const Indices& order);

}  // namespace jax_sla
