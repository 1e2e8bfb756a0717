// The Cuthill-McKee order, by breadth-first searches from the rim of each component.
#include "core/analysis/band_order.h"

#include <cmath>

namespace jax_sla {
namespace {

// Appends the component of `root` breadth first, and among siblings by degree.
void search(const CompressedRows<TableView>& graph, int32_t root, std::vector<bool>& seen,
            Indices& order) {
  const auto degree = [&](int32_t node) { return graph.start[node + 1] - graph.start[node]; };
  seen[root] = true;
  order.push_back(root);
  for (size_t next = order.size() - 1; next < order.size(); ++next) {
    const int32_t node = order[next];
    const auto known = std::ssize(order);
    for (int32_t other : graph.column.subspan(graph.start[node], degree(node))) {
      if (!seen[other]) seen[other] = true, order.push_back(other);
    }
    std::ranges::sort(order.begin() + known, order.end(), {},
                      [&](int32_t each) { return std::pair(degree(each), each); });
  }
}

Band with_border(const CompressedRows<TableView>& graph, const Indices& border) {
  std::vector<bool> seen(graph.size());
  for (int32_t node : border) seen[node] = true;
  Indices order;
  for (int32_t node = 0; node < graph.size(); ++node) {
    if (seen[node]) continue;
    const size_t before = order.size();
    search(graph, node, seen, order);
    // A search ends far from where it began, and one from the rim has the narrowest levels.
    for (int again = 0; again < 2; ++again) {
      const int32_t rim = order.back();
      for (; order.size() > before; order.pop_back()) seen[order.back()] = false;
      search(graph, rim, seen, order);
    }
  }
  const auto inner = std::ssize(order);
  order.insert(order.end(), border.begin(), border.end());
  Band band{inverse_order(order), 0, static_cast<int32_t>(border.size())};
  for (int32_t at = 0; at < inner; ++at) {
    for (int32_t k = graph.start[order[at]]; k < graph.start[order[at] + 1]; ++k) {
      band.width = std::max(band.width, at - band.position[graph.column[k]]);
    }
  }
  return band;
}

}  // namespace

Band band_order(const CompressedRows<TableView>& graph, int64_t most_entries) {
  Band band = with_border(graph, {});
  if (band_size(graph.size(), band.width, 0) <= most_entries) return band;
  Indices border;
  for (int32_t i = 0; i < graph.size(); ++i) {
    if (graph.start[i + 1] - graph.start[i] > 4 * std::sqrt(graph.size())) border.push_back(i);
  }
  return border.empty() ? band : with_border(graph, border);
}

}  // namespace jax_sla
