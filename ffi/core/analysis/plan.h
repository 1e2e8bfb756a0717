// The result of analysis: all that the direct kernels know about a pattern. `Plan` is a view of
// the flat array that carries it.
#pragma once

#include <compare>

#include "core/analysis/lines.h"

namespace jax_sla {

// The widest panel. Wider supernodes are cut, so that a panel of lanes stays in cache.
inline constexpr int32_t kMaxPanelWidth = 32;
// In a blocked plan: enough for BLAS to run at full speed.
inline constexpr int32_t kMaxBlockedWidth = 256;

// A panel up to this size scatters its update through a table. That is far quicker than setting up
// the loops of an `Update` for each panel that it reaches.
inline constexpr int32_t kMaxScatteredWidth = 4, kMaxScatteredHeight = 32;

// Consecutive columns of L with the same rows below their diagonal block. The values are stored
// row by row: the block's lower triangle, then the full rows. Each range ends where the next
// panel's begins.
struct Panel {
  int32_t first_column;
  int32_t first_row;       // in `rows`
  int32_t first_value;     // in a triangular factor
  int32_t first_update;    // in `updates`
  int32_t first_target;    // in `update_targets`, where panels may share a range
  int32_t first_coupling;  // in `couplings`
};

// An earlier panel that does not scatter, and whose rows `first_row` to `first_row + columns` are
// columns of this one.
struct Update {
  int32_t source;
  int32_t first_row;  // in `rows`
  int32_t columns;
};

// Panels that are loaded with the matrix's entries just before the turn of an earlier panel, or of
// their own first.
struct Assembly {
  int32_t turn, first_panel, end_panel;
};

// Entry (row, column) below the diagonal of the permuted matrix, with its mirror image. The
// matrix is stored in slots: n diagonal entries, the lower and upper entry of each coupling, and
// then the outer entries, which lie below the diagonal blocks and are not factored.
struct Coupling {
  int32_t row, column;
  auto operator<=>(const Coupling&) const = default;
};

// Diagonal blocks that do not depend on each other. Their rows have outer entries only in the
// columns of earlier stages. Most patterns have one stage.
struct BlockStage {
  int32_t first_panel, first_outer, first_task;
};

// Panels that one thread takes in a triangular solve. Its boundary is the later rows that it
// updates. It adds up those updates apart, and their owners collect them as spills.
struct SweepTask {
  int32_t first_panel, end_panel;
  int32_t first_boundary, first_spill, first_updated;
  // From 0 up to 1: the share of the stage's work whose rows come earlier in the caller's order.
  float home = 0;
};

// A run of the boundary of an earlier task, which is counted from the first of the stage.
struct Spill {
  int32_t task, first, end;
};

// A dense plan has only positions, which are the identity, and any `places`.
enum class Storage : int32_t {
  kSupernodal,
  kScatteredToDense,  // a pattern that fills in almost completely
  kDense,             // the values are the whole matrix, row by row
  kBlocked,           // wide panels with some zeros, laid out as `cpu/direct/blas/panel.h` says
};

// A triangle here is one in the caller's order, with its whole diagonal.
enum class PatternShape : int32_t { kOther, kLower, kUpper };

struct PlanSummary {
  Storage storage;
  int32_t has_gaps;        // some stored entry has no input value
  int32_t has_duplicates;  // some stored entry has several
  float multiply_adds;     // for one triangular factor
  // Of a band in the caller's order, whose panels are single columns. Otherwise they are 0.
  int32_t lower_bandwidth = 0, upper_bandwidth = 0;
  int32_t has_ragged_groups = 0;
  PatternShape shape = PatternShape::kOther;
  uint32_t fingerprint[2] = {};  // of the pattern and its order
};

template <template <class> class Table>
struct PlanTables {
  Table<PlanSummary> summary;
  Table<int32_t> row_position, column_position;  // of each original row and column
  Table<int32_t> slots;                          // the stored entry for each input value
  Table<Coupling> couplings;                     // by panel, then row, then column
  Table<int32_t> coupling_targets;               // in a triangular factor
  Table<Panel> panels;                           // with one more to close the ranges
  Table<int32_t> rows;
  Table<Update> updates;
  Table<int32_t> update_targets;  // as `ScatteredUpdate` takes them
  Table<Assembly> assemblies;     // by turn, with one more that never has it
  Table<Coupling> places;         // of each input value in a dense matrix
  Table<Coupling> outer;          // by row
  Table<BlockStage> stages;       // with one more, as for the tasks
  Table<int32_t> columns;         // of U beside `rows`, if pivoting has made them differ

  Table<SweepTask> tasks;
  Table<int32_t> boundaries, updated_tasks;
  Table<Spill> spills;
  Table<int32_t> row_order, column_order;  // the inverses of the positions, if there are tasks

  // The matrix in the caller's order, without duplicates. `by_columns` finds its values among those
  // of `by_rows`, and has no other tables if the pattern is symmetric.
  Lines<Table> by_rows, by_columns;
  Table<LineGroup> row_groups, column_groups;
  // The entry of `by_rows` for each input value, and its slot. Both are empty if those are in
  // order.
  Table<int32_t> entries, entry_slots;

  template <class Visit>
  void for_each_table(const Visit& visit) {
    visit(summary), visit(row_position), visit(column_position), visit(slots);
    visit(couplings), visit(coupling_targets), visit(panels), visit(rows), visit(updates);
    visit(update_targets), visit(assemblies), visit(places), visit(outer), visit(stages),
        visit(columns);
    visit(tasks), visit(boundaries), visit(updated_tasks), visit(spills);
    visit(row_order), visit(column_order);
    by_rows.for_each_table(visit), by_columns.for_each_table(visit);
    visit(row_groups), visit(column_groups), visit(entries), visit(entry_slots);
  }
};

struct Plan : PlanTables<TableView> {
  static constexpr int32_t kLayoutTag = 0x534c4107;

  // Throws std::invalid_argument unless `words` comes from `flatten_tables` with this tag.
  explicit Plan(std::span<const int32_t> words) { view_tables(kLayoutTag, words, *this); }

  int64_t size() const { return static_cast<int64_t>(row_position.size()); }
  Storage storage() const { return summary[0].storage; }
  bool is_dense() const { return storage() != Storage::kSupernodal && !is_blocked(); }
  bool is_blocked() const { return storage() == Storage::kBlocked; }
  bool has_duplicates() const { return summary[0].has_duplicates; }
  int64_t value_count() const {
    return storage() == Storage::kDense ? size() * size() : std::ssize(slots) + std::ssize(places);
  }
  int64_t coupling_count() const { return static_cast<int64_t>(couplings.size()); }
  int64_t slot_count() const { return first_outer_slot() + std::ssize(outer); }
  int64_t first_outer_slot() const { return size() + 2 * coupling_count(); }
  int64_t bandwidth() const {
    return std::max(summary[0].lower_bandwidth, summary[0].upper_bandwidth);
  }
  int64_t panel_count() const { return static_cast<int64_t>(panels.size()) - 1; }
  int64_t triangle_size() const { return panels.back().first_value; }
};

// Where row `row` of a panel starts among the panel's values.
constexpr int64_t panel_row_offset(int64_t row, int64_t width) {
  return row < width ? row * (row + 1) / 2 : row * width - width * (width - 1) / 2;
}

// A panel with its ranges resolved.
struct PanelShape {
  int64_t first_column, width, height, first_value;  // `height` rows lie below the diagonal block
  const int32_t* rows;

  template <class Tables>
  [[gnu::always_inline]] PanelShape(const Tables& plan, int64_t index) {
    const Panel &panel = plan.panels[index], &next = plan.panels[index + 1];
    first_column = panel.first_column;
    width = next.first_column - panel.first_column;
    height = next.first_row - panel.first_row;
    first_value = panel.first_value;
    rows = plan.rows.data() + panel.first_row;
  }

  // Whether it scatters its update, if the plan is not blocked.
  [[gnu::always_inline]] bool is_small() const {
    return width <= kMaxScatteredWidth && height <= kMaxScatteredHeight;
  }

  // Sets offset[i] to where row i of the matrix starts among the values, for the panel's rows.
  [[gnu::always_inline]] void map_rows(int32_t* offset, bool is_square = false) const {
    int64_t at = 0;
    for (int64_t j = 0; j < width; ++j, at += is_square ? width : j) {
      offset[first_column + j] = static_cast<int32_t>(at);
    }
    for (int64_t i = 0; i < height; ++i, at += width) offset[rows[i]] = static_cast<int32_t>(at);
  }
};

}  // namespace jax_sla
