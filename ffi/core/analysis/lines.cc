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

bool group_lines(const Lines<OwnedTable>& lines, std::vector<LineGroup>& groups) {
  constexpr int32_t kLines = LineGroup::kLines;
  // Whether so many lines from i on have the numbers of those from `model` on, plus `shift`.
  const auto repeats = [&](const Indices& table, int32_t i, int32_t model, int32_t count,
                           int32_t shift) {
    const auto part = [&](int32_t first) {
      return std::span(table.data() + lines.start[first],
                       table.data() + lines.start[first + count]);
    };
    return std::ranges::equal(part(i), part(model),
                              [=](int32_t a, int32_t b) { return a - b == shift; });
  };
  int32_t model = kNone, ragged = 0;
  for (int32_t first = 0, end = 0; first < lines.size(); first = end) {
    end = first + static_cast<int32_t>(std::min<int64_t>(kLines, lines.size() - first));
    LineGroup& group = groups.emplace_back(LineGroup{LineGroup::kParallel, 0, first});
    for (int32_t i = first; i < end; ++i) {
      group.longest = std::max(group.longest, lines.start[i + 1] - lines.start[i]);
      if (!repeats(lines.index, i, first, 1, i - first)) group.shape = LineGroup::kRagged;
    }
    const bool overruns = group.longest > lines.start.back() - lines.start[end - 1];
    if (overruns || end - first < kLines) group.shape = LineGroup::kApart;
    ragged += group.shape == LineGroup::kRagged;
    if (group.shape != LineGroup::kParallel) continue;
    const bool has_model =
        model != kNone && repeats(lines.index, first, model, 1, first - model) &&
        (lines.source.empty() ||
         repeats(lines.source, first, model, kLines, lines.start[first] - lines.start[model]));
    group.model = model = has_model ? model : first;
  }
  // Ragged groups cost a residual one more pass, which a few do not repay.
  if (8 * int64_t{ragged} > std::ssize(groups)) return true;
  for (LineGroup& group : groups) {
    if (group.shape == LineGroup::kRagged) group.shape = LineGroup::kApart;
  }
  return false;
}

Indices count_repeats(std::span<const int32_t> start, std::span<const int32_t> index) {
  const auto line = [&](int64_t i) { return index.subspan(start[i], start[i + 1] - start[i]); };
  const auto is_next = [](int32_t first, int32_t second) { return second - first == 1; };
  Indices repeats(start.size() - 1);
  for (int64_t i = std::ssize(repeats) - 2; i >= 0; --i) {
    if (std::ranges::equal(line(i), line(i + 1), is_next)) repeats[i] = repeats[i + 1] + 1;
  }
  return repeats;
}

}  // namespace jax_sla
