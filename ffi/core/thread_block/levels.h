// The tables of a `ThreadBlockPlan` that schedule the factorisation and the solves, level by level.
#pragma once

#include "core/thread_block/plan.h"
#include "core/too_large.h"

namespace jax_sla {

struct LevelTables {
  std::vector<Level> levels;
  std::vector<LevelStep> steps;
  std::vector<FactorEntry> entries;
  std::vector<Line> lines;
  std::vector<Feed> feeds;
  std::vector<PanelPivot> pivots;
};

// Sorts the panels into levels, and lists the updates that each of their rows gathers.
class LevelScheduler {
 public:
  // `matrix` is in the plan's order.
  LevelScheduler(const Plan& plan, const CompressedRows<TableView>& matrix)
      : plan_(plan),
        matrix_(matrix),
        panel_of_(plan.size()),
        first_line_(plan.panel_count()),
        level_(plan.panel_count()) {}

  // Throws TooLarge.
  LevelTables run() && {
    refuse_above_limit(plan_.size() + std::ssize(plan_.rows));
    const Indices order = panels_by_level();
    tables_.entries.reserve(plan_.triangle_size());
    for (auto first = order.begin(), end = first; first != order.end(); first = end) {
      end =
          std::find_if(first, order.end(), [&](int32_t p) { return level_[p] != level_[*first]; });
      add_level({first, end});
    }
    open_level();
    tables_.lines.emplace_back();
    add_feeds();
    return std::move(tables_);
  }

 private:
  // The most records that the bit fields of the tables can index.
  static constexpr int64_t kMostRecords = 1 << 26;

  static void refuse_above_limit(int64_t records) {
    if (records < kMostRecords) return;
    throw TooLarge("the level schedule of this pattern", records, kMostRecords, "rows",
                   "use cuDSS or rocSOLVER, a Krylov method, or the CPU");
  }

  static int32_t count(const auto& table) { return static_cast<int32_t>(table.size()); }
  PanelShape shape(int32_t panel) const { return {plan_, panel}; }

  Indices panels_by_level() {
    Indices order = identity_order(count(level_));
    for (int32_t p : order) std::fill_n(&panel_of_[shape(p).first_column], shape(p).width, p);
    for (int32_t p : order) {
      if (shape(p).height == 0) continue;
      int32_t& parent = level_[panel_of_[shape(p).rows[0]]];
      parent = std::max(parent, level_[p] + 1);
    }
    std::ranges::stable_sort(order, {},
                             [&](int32_t p) { return std::pair(level_[p], -shape(p).width); });
    return order;
  }

  void open_level() {
    tables_.levels.push_back({count(tables_.entries), count(tables_.lines), count(tables_.pivots),
                              count(tables_.steps)});
  }

  void add_level(std::span<const int32_t> panels) {
    open_level();
    const Level level = tables_.levels.back();
    tables_.steps.resize(level.first_step + shape(panels[0]).width - 1);
    for (int32_t p : panels) {
      add_panel(p);
      std::fill_n(tables_.steps.begin() + level.first_step, shape(p).width - 1,
                  LevelStep{count(tables_.lines) - level.first_line,
                            count(tables_.pivots) - level.first_pivot});
    }
  }

  void add_panel(int32_t p) {
    const PanelShape panel = shape(p);
    const auto width = static_cast<int32_t>(panel.width),
               height = static_cast<int32_t>(panel.height);
    const Panel& first = plan_.panels[p];
    first_line_[p] = count(tables_.lines);
    for (int32_t row = 0; row < width + height; ++row) {
      const int32_t line = count(tables_.lines);
      const int32_t i = row < width ? first.first_column + row : panel.rows[row - width];
      const auto offset = static_cast<int32_t>(panel_row_offset(row, width));
      tables_.lines.push_back({first.first_value, first.first_value + offset, row, 0});
      if (row < width) tables_.pivots.push_back({line, i, width, height, first.first_row});
      for (int32_t c = 0; c < std::min(row + 1, width); ++c) {
        tables_.entries.push_back({static_cast<uint32_t>(line), static_cast<uint32_t>(c),
                                   source_of(i, first.first_column + c)});
      }
    }
  }

  int32_t source_of(int32_t i, int32_t j) const {
    const auto columns = matrix_.column.begin(), end = columns + matrix_.start[i + 1];
    const auto found = std::lower_bound(columns + matrix_.start[i], end, j);
    return found != end && *found == j ? static_cast<int32_t>(found - columns) : kNone;
  }

  // Calls visit(line, feed). Each run of a panel's rows that falls within one later panel updates
  // that panel, in those rows and all later ones.
  template <class Visit>
  void for_each_feed(const Visit& visit) const {
    for (int32_t p = 0; p < plan_.panel_count(); ++p) {
      const PanelShape source = shape(p);
      for (int64_t top = 0, end = 0; top < source.height; top = end) {
        const int32_t t = panel_of_[source.rows[top]];
        const PanelShape target = shape(t);
        uint32_t columns = 0;
        for (; end < source.height && panel_of_[source.rows[end]] == t; ++end) {
          columns |= 1u << (source.rows[end] - target.first_column);
        }
        const int32_t* below = target.rows;
        for (int64_t own = top; own < source.height; ++own) {
          const int32_t i = source.rows[own];
          if (own >= end) below = std::lower_bound(below, target.rows + target.height, i);
          const int64_t row =
              own < end ? i - target.first_column : below - target.rows + target.width;
          visit(first_line_[t] + row, Feed{static_cast<int32_t>(source.first_value),
                                           static_cast<uint32_t>(source.first_column),
                                           static_cast<uint32_t>(source.width), columns,
                                           static_cast<uint16_t>(own), static_cast<uint16_t>(top)});
        }
      }
    }
  }

  void add_feeds() {
    std::vector<int64_t> next(tables_.lines.size());
    for_each_feed([&](int64_t line, Feed) { ++next[line + 1]; });
    std::partial_sum(next.begin(), next.end(), next.begin());
    refuse_above_limit(next.back());
    for (size_t k = 0; k < next.size(); ++k) {
      tables_.lines[k].first_feed = static_cast<int32_t>(next[k]);
    }
    tables_.feeds.resize(next.back());
    for_each_feed([&](int64_t line, Feed feed) { tables_.feeds[next[line]++] = feed; });
  }

  const Plan& plan_;
  const CompressedRows<TableView>& matrix_;
  Indices panel_of_, first_line_, level_;
  LevelTables tables_;
};

}  // namespace jax_sla
