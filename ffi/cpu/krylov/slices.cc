// Cuts a pattern into slices, and finds the diagonals of each.
#include "cpu/krylov/slices.h"

namespace jax_sla {
namespace {

// The diagonals that at least half of the rows from `first` to `end` have, each as the column
// where it meets row `first`. One that would be loaded from outside the vector is left out.
void find_diagonals(const CompressedRows<TableView>& rows, int64_t first, int64_t end, int width,
                    int64_t last_column, Indices& found) {
  found.clear();
  for (int64_t i = first; i < end; ++i) {
    for (int64_t k = rows.start[i]; k < rows.start[i + 1]; ++k) {
      found.push_back(static_cast<int32_t>(rows.column[k] - (i - first)));
    }
  }
  std::sort(found.begin(), found.end());
  size_t kept = 0;
  for (size_t begin = 0, next = 0; begin < found.size(); begin = next) {
    while (next < found.size() && found[next] == found[begin]) ++next;
    const bool is_inside = found[begin] >= 0 && found[begin] <= last_column;
    if (is_inside && 2 * static_cast<int>(next - begin) >= width) found[kept++] = found[begin];
  }
  found.resize(kept);
}

}  // namespace

Slices::Slices(const CompressedRows<TableView>& rows, int64_t column_count, int width)
    : position(rows.column.size()) {
  const int64_t last_column = (column_count - 1) / width * width;
  Indices diagonals;
  for (int64_t first = 0, slot = 0;; first += width) {
    const int64_t end = std::min(first + width, rows.size());
    find_diagonals(rows, first, end, width, last_column, diagonals);
    const int64_t first_gathered = slot + std::ssize(diagonals);
    slices.push_back({slot, first_gathered, std::ssize(columns)});
    if (first >= end) return;

    columns.insert(columns.end(), diagonals.begin(), diagonals.end());
    const int64_t table = std::ssize(columns);
    for (int64_t lane = 0; lane < end - first; ++lane) {
      int64_t diagonal = 0, gathered = lane;
      for (int64_t k = rows.start[first + lane]; k < rows.start[first + lane + 1]; ++k) {
        const int64_t meets_first = rows.column[k] - lane;
        while (diagonal < std::ssize(diagonals) && diagonals[diagonal] < meets_first) ++diagonal;
        if (diagonal < std::ssize(diagonals) && diagonals[diagonal] == meets_first) {
          position[k] = static_cast<uint32_t>((slot + diagonal) * width + lane);
          continue;
        }
        // Lanes without an entry in a new slot read the same unknown, and multiply it by zero.
        if (table + gathered >= std::ssize(columns))
          columns.insert(columns.end(), width, rows.column[k]);
        columns[table + gathered] = rows.column[k];
        position[k] = static_cast<uint32_t>(first_gathered * width + gathered);
        gathered += width;
      }
    }
    const int64_t count = (std::ssize(columns) - table) / width;
    gathered_slots += count;
    slot = first_gathered + count;
  }
}

}  // namespace jax_sla
