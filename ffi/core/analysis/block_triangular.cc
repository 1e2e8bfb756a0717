// The blocks are the strongly connected components of the matrix's graph, by Tarjan's search.
#include "core/analysis/block_triangular.h"

#include <utility>

namespace jax_sla {

Indices find_stages(const Lists& columns, const Indices& pivot_row) {
  const int32_t n = columns.size();
  const Indices node_of_row = inverse_order(pivot_row);
  Indices arrival(n, kNone), lowest(n), open;
  // The longest chain of other blocks that depend on a node's block. It is set when that is closed.
  Indices depth(n, kNone);
  std::vector<std::pair<int32_t, int64_t>> path;  // nodes, and how far each one's search has come
  int32_t arrivals = 0, deepest = 0;

  const auto enter = [&](int32_t node) {
    arrival[node] = lowest[node] = arrivals++;
    open.push_back(node), path.emplace_back(node, columns.start[node]);
  };
  const auto close_block = [&](int32_t root) {
    const auto first = std::find(open.rbegin(), open.rend(), root).base() - 1;
    int32_t own = 0;
    for (auto node = first; node != open.end(); ++node) {
      for (int32_t row : columns[*node]) own = std::max(own, depth[node_of_row[row]] + 1);
    }
    for (auto node = first; node != open.end(); ++node) depth[*node] = own;
    open.erase(first, open.end());
    deepest = std::max(deepest, own);
  };

  for (int32_t root = 0; root < n; ++root) {
    if (arrival[root] == kNone) enter(root);
    while (!path.empty()) {
      const auto [node, next] = path.back();
      if (next == columns.start[node + 1]) {
        if (lowest[node] == arrival[node]) close_block(node);
        path.pop_back();
      } else if (const int32_t other = node_of_row[columns.items[next]]; arrival[other] == kNone) {
        enter(other);  // this entry is looked at again when the search returns
      } else {
        if (depth[other] == kNone) lowest[node] = std::min(lowest[node], lowest[other]);
        ++path.back().second;
      }
    }
  }
  for (int32_t& each : depth) each = deepest - each;
  return depth;
}

}  // namespace jax_sla
