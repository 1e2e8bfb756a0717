#include "core/analysis/band_order.h"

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

}  // namespace

Band band_order(const CompressedRows<TableView>& graph) {
  std::vector<bool> seen(graph.size());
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
  Band band{inverse_order(order)};
  for (int32_t i = 0; i < graph.size(); ++i) {
    for (int32_t k = graph.start[i]; k < graph.start[i + 1]; ++k) {
      band.width = std::max(band.width, band.position[i] - band.position[graph.column[k]]);
    }
  }
  return band;
}

}  // namespace jax_sla
