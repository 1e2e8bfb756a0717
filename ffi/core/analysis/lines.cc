// A counting sort by line, and then a sort of each line that needs one.
#include "core/analysis/lines.h"

namespace jax_sla {

Lines<OwnedTable> sort_into_lines(std::span<const int32_t> line, std::span<const int32_t> index,
                                  int32_t lines) {
  Lines<OwnedTable> sorted{Indices(lines + size_t{1}), {}, Indices(line.size())};
  for (int32_t i : line) ++sorted.start[i + 1];
  std::partial_sum(sorted.start.begin(), sorted.start.end(), sorted.start.begin());
  Indices next = sorted.start;
  for (int32_t k = 0; k < std::ssize(line); ++k) sorted.source[next[line[k]]++] = k;

  const auto is_before = [=](int32_t a, int32_t b) {
    return index[a] != index[b] ? index[a] < index[b] : a < b;
  };
  for (int32_t i = 0; i < lines; ++i) {
    const auto begin = sorted.source.begin() + sorted.start[i],
               end = sorted.source.begin() + sorted.start[i + 1];
    if (!std::is_sorted(begin, end, is_before)) std::sort(begin, end, is_before);
  }
  sorted.index = pick(index, sorted.source);
  if (std::ranges::is_sorted(sorted.source)) sorted.source = {};
  return sorted;
}

}  // namespace jax_sla
