// The cheapest matching of rows to columns, by shortest augmenting paths. Dijkstra's search runs on
// cost(i, j) - row_price[i] - column_price[j], which the prices keep from going negative.
//
// `Matcher` allocates nothing, so a GPU thread can run it too. An infinite cost means no entry.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>

#include "core/analysis/lists.h"
#include "core/anywhere.h"

namespace jax_sla {

// Compressed columns, with a cost beside each row.
template <class Offset>
struct CostMatrix {
  int32_t rows, columns;
  const Offset* start;
  const int32_t* row;
  const double* cost;
};

template <class Offset>
class Matcher {
 public:
  int32_t* row_of_column;
  double *row_price, *column_price;

  template <class Memory>
  JAX_SLA_ANYWHERE Matcher(CostMatrix<Offset> matrix, int64_t entries, Memory& memory)
      : row_of_column(memory.template take<int32_t>(matrix.columns)),
        row_price(memory.template take<double>(matrix.rows)),
        column_price(memory.template take<double>(matrix.columns)),
        matrix_(matrix),
        column_of_row_(memory.template take<int32_t>(matrix.rows)),
        reached_from_(memory.template take<int32_t>(matrix.rows)),
        reached_(memory.template take<int32_t>(matrix.rows)),
        distance_(memory.template take<double>(matrix.rows)),
        queue_(memory.template take<Candidate>(entries)) {}

  // Returns whether every column has got a row.
  JAX_SLA_ANYWHERE bool run() const {
    for (int32_t row = 0; row < matrix_.rows; ++row) {
      row_price[row] = 0, column_of_row_[row] = kNone, distance_[row] = kUnreached;
    }
    for (int32_t column = 0; column < matrix_.columns; ++column) take_cheapest_if_free(column);
    for (int32_t column = 0; column < matrix_.columns; ++column) {
      if (row_of_column[column] == kNone && !augment(column)) return false;
    }
    return true;
  }

 private:
  static constexpr double kUnreached = std::numeric_limits<double>::infinity();

  struct Candidate {
    double distance;
    uint32_t arrival;
    int32_t row;

    // The heap has the nearest on top. Equal distances are searched breadth first.
    constexpr bool operator<(const Candidate& other) const {
      return distance != other.distance ? distance > other.distance : arrival > other.arrival;
    }
  };

  JAX_SLA_ANYWHERE void take_cheapest_if_free(int32_t column) const {
    const Offset begin = matrix_.start[column], end = matrix_.start[column + 1];
    double price = kUnreached;
    for (Offset at = begin; at < end; ++at) price = std::min(price, matrix_.cost[at]);
    column_price[column] = price < kUnreached ? price : 0, row_of_column[column] = kNone;
    for (Offset at = begin; at < end; ++at) {
      const int32_t row = matrix_.row[at];
      if (matrix_.cost[at] == column_price[column] && column_of_row_[row] == kNone) {
        return match(row, column);
      }
    }
  }

  JAX_SLA_ANYWHERE void match(int32_t row, int32_t column) const {
    row_of_column[column] = row;
    column_of_row_[row] = column;
  }

  JAX_SLA_ANYWHERE bool augment(int32_t root) const {
    int32_t reached = 0;
    const int32_t free_row = nearest_free_row(root, reached);
    if (free_row == kNone) return false;

    const double length = distance_[free_row];
    column_price[root] += length;
    for (int32_t k = 0; k < reached; ++k) {
      const int32_t row = reached_[k];
      if (const double slack = length - distance_[row]; slack > 0) {
        row_price[row] -= slack;
        column_price[column_of_row_[row]] += slack;
      }
      distance_[row] = kUnreached;
    }

    for (int32_t row = free_row; row != kNone;) {
      const int32_t column = reached_from_[row], displaced = row_of_column[column];
      match(row, column);
      row = displaced;
    }
    return true;
  }

  // It visits a column once at most, so the queue never holds more than all entries.
  JAX_SLA_ANYWHERE int32_t nearest_free_row(int32_t root, int32_t& reached) const {
    Candidate* end = queue_;
    int32_t best_row = kNone;
    double best = kUnreached;
    uint32_t arrivals = 0;
    const auto relax = [&](int32_t column, double base) {
      for (Offset at = matrix_.start[column]; at < matrix_.start[column + 1]; ++at) {
        const int32_t row = matrix_.row[at];
        const double reduced = matrix_.cost[at] - row_price[row] - column_price[column];
        const double distance = base + std::max(reduced, 0.0);
        if (!(distance < std::min(best, distance_[row]))) continue;
        if (distance_[row] == kUnreached) reached_[reached++] = row;
        distance_[row] = distance;
        reached_from_[row] = column;
        if (column_of_row_[row] == kNone) {
          best = distance;
          best_row = row;
        } else {
          *end++ = {distance, arrivals++, row};
          std::push_heap(queue_, end);
        }
      }
    };
    relax(root, 0);
    while (end != queue_ && queue_->distance < best) {
      std::pop_heap(queue_, end--);
      const Candidate next = *end;
      if (next.distance == distance_[next.row]) relax(column_of_row_[next.row], next.distance);
    }
    return best_row;
  }

  CostMatrix<Offset> matrix_;
  int32_t *column_of_row_, *reached_from_, *reached_;
  double* distance_;
  Candidate* queue_;
};

// cost(i, j) >= row_price[i] + column_price[j] for every entry, with equality on matched ones.
struct Matching {
  Indices row_of_column;
  std::vector<double> row_price, column_price;
};

// Gives every column its own row at the least total cost, or returns nothing if there is no way
// to. `cost` runs beside `columns.items`.
std::optional<Matching> cheapest_matching(const Lists& columns, int32_t rows,
                                          std::span<const double> cost);

}  // namespace jax_sla
