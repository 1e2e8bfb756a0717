// All that a GPU's thread block knows about a pattern. Every loop over these tables is a gather, so
// no kernel needs an atomic update, and results repeat bit for bit.
#pragma once

#include <utility>

#include "core/analysis/band_order.h"
#include "core/analysis/plan.h"

namespace jax_sla {

// The most bytes that a factor with pivoting may take. Every direct solve sets them aside.
inline constexpr int64_t kLargestBand = 1 << 29;

// The factor is that of `Plan`. A panel's level is its height in the tree of panels, so those of a
// level are independent. They are listed widest first. Each range ends where the next level's
// begins.
struct Level {
  int32_t first_entry, first_line, first_pivot, first_step;
};

// Step c of a level, from 1, finishes column c of its panels. It counts the lines and pivots of the
// panels that are wide enough to have that column.
struct LevelStep {
  int32_t lines, pivots;
};

// A number in a triangular factor.
struct FactorEntry {
  uint32_t line : 27, column : 5;  // the column counts within the panel
  int32_t source;                  // the matrix's entry that it starts as, or -1
};

// A row of a panel.
struct Line {
  int32_t panel_start;  // where the panel's values start
  int32_t first_value;
  int32_t row;  // within the panel
  int32_t first_feed;
};

// A row of an earlier panel that updates a line.
struct Feed {
  int32_t panel_start;
  uint32_t first_column : 26, width : 6;
  uint32_t columns;  // a bit for each column of the line's panel that it reaches
  uint16_t own;      // its number among the rows below the earlier panel's diagonal block
  uint16_t top;      // that of the row for the first of `columns`
};

// A row of a panel's diagonal block, which stands for an unknown.
struct PanelPivot {
  int32_t line, column;
  int32_t width, height, first_row;  // of the panel; the last is in `panel_rows`
};

// A table that the kernel at hand does not read is empty. For the direct methods, the rows of
// `RowPlan` are those of the permuted matrix, with the mirror image of each entry.
struct ThreadBlockPlan : RowPlan {
  static constexpr int32_t kLayoutTag = 0x534c4201;

  TableView<int32_t> source_start, sources;  // the input values of each entry
  TableView<int32_t> row_position, column_position;
  TableView<int32_t> band_position;  // with these two, a `Band`
  int64_t bandwidth = 0, border = 0;

  TableView<Level> levels;
  TableView<LevelStep> steps;
  TableView<FactorEntry> entries;
  TableView<Line> lines;
  TableView<Feed> feeds;
  TableView<PanelPivot> pivots;
  TableView<int32_t> panel_rows;

  CompressedRows<TableView> filled;  // the pattern of the factors, for rocSOLVER
  TableView<int32_t> identity;       // a permutation

  ThreadBlockPlan() = default;
  // `words` may be in a GPU's memory: only `outline` is read. Throws std::invalid_argument.
  ThreadBlockPlan(std::span<const int32_t> words, std::span<const int32_t> outline) {
    const auto next = [&](const int32_t* = nullptr) {
      if (outline.empty()) throw std::invalid_argument("the outline of the analysis is cut short");
      return std::exchange(outline, outline.subspan(1)).front();
    };
    view_tables(kLayoutTag, words, *this, next);
    bandwidth = next(), border = next();
  }

  constexpr int64_t size() const { return plain.size(); }
  constexpr int64_t value_count() const { return static_cast<int64_t>(sources.size()); }
  constexpr int64_t band_size() const { return jax_sla::band_size(size(), bandwidth, border); }
  constexpr int64_t triangle_size() const { return static_cast<int64_t>(entries.size()); }

  template <class Visit>
  void for_each_table(const Visit& visit) {
    RowPlan::for_each_table(visit);
    visit(source_start), visit(sources), visit(row_position), visit(column_position);
    visit(band_position), visit(levels), visit(steps), visit(entries), visit(lines), visit(feeds);
    visit(pivots), visit(panel_rows), visit(filled.start), visit(filled.column), visit(identity);
  }
};

struct FlatThreadBlockPlan {
  std::vector<int32_t> words, outline;
};

}  // namespace jax_sla
