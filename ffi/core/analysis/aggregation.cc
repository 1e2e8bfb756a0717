// Forms aggregates in two passes: first around free nodes, and then from the nodes left over.
#include "core/analysis/aggregation.h"

namespace jax_sla {

Indices aggregate(std::span<const int32_t> start, std::span<const int32_t> neighbours) {
  const auto n = static_cast<int32_t>(start.size() - 1);
  const auto around = [&](int32_t i) {
    return neighbours.subspan(start[i], start[i + 1] - start[i]);
  };
  Indices cores(n, kNone);
  const auto has_core = [&](int32_t i) { return cores[i] != kNone; };
  for (int32_t i = 0, count = 0; i < n; ++i) {
    if (has_core(i) || around(i).empty() || std::ranges::any_of(around(i), has_core)) continue;
    for (int32_t j : around(i)) cores[j] = count;
    cores[i] = count++;
  }
  Indices aggregates = cores;
  for (int32_t i = 0; i < n; ++i) {
    const auto found = std::ranges::find_if(around(i), has_core);
    if (!has_core(i) && found != around(i).end()) aggregates[i] = cores[*found];
  }
  return aggregates;
}

}  // namespace jax_sla
