// The assignment problem by shortest augmenting paths: Dijkstra's search on the reduced costs
// cost(i, j) - row_price[i] - column_price[j], which the prices keep from going negative.
#include "core/analysis/matching.h"

#include <functional>
#include <limits>
#include <queue>
#include <tuple>

namespace jax_sla {
namespace {

constexpr double kUnreached = std::numeric_limits<double>::infinity();

class Matcher {
 public:
  Matcher(const Lists& columns, int32_t rows, std::span<const double> cost)
      : columns_(columns),
        cost_(cost),
        result_{Indices(columns.size(), kNone), std::vector<double>(rows),
                std::vector<double>(columns.size(), kUnreached)},
        column_of_row_(rows, kNone),
        reached_from_(rows),
        distance_(rows, kUnreached) {}

  std::optional<Matching> run() && {
    for (int32_t column = 0; column < columns_.size(); ++column) take_cheapest_if_free(column);
    for (int32_t column = 0; column < columns_.size(); ++column) {
      if (result_.row_of_column[column] == kNone && !augment(column)) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  // Distance, order of arrival, row. Equal distances are searched breadth first.
  using Candidate = std::tuple<double, int64_t, int32_t>;

  void take_cheapest_if_free(int32_t column) {
    const int64_t begin = columns_.start[column], end = columns_.start[column + 1];
    double& price = result_.column_price[column];
    for (int64_t at = begin; at < end; ++at) price = std::min(price, cost_[at]);
    for (int64_t at = begin; at < end; ++at) {
      const int32_t row = columns_.items[at];
      if (cost_[at] == price && column_of_row_[row] == kNone) return match(row, column);
    }
  }

  void match(int32_t row, int32_t column) {
    result_.row_of_column[column] = row;
    column_of_row_[row] = column;
  }

  bool augment(int32_t root) {
    const int32_t free_row = nearest_free_row(root);
    if (free_row == kNone) return false;

    const double length = distance_[free_row];
    result_.column_price[root] += length;
    for (int32_t row : reached_) {
      if (const double slack = length - distance_[row]; slack > 0) {
        result_.row_price[row] -= slack;
        result_.column_price[column_of_row_[row]] += slack;
      }
      distance_[row] = kUnreached;
    }
    reached_.clear();

    for (int32_t row = free_row; row != kNone;) {
      const int32_t column = reached_from_[row], displaced = result_.row_of_column[column];
      match(row, column);
      row = displaced;
    }
    return true;
  }

  int32_t nearest_free_row(int32_t root) {
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    int32_t best_row = kNone;
    double best = kUnreached;
    int64_t arrivals = 0;
    const auto relax = [&](int32_t column, double base) {
      for (int64_t at = columns_.start[column]; at < columns_.start[column + 1]; ++at) {
        const int32_t row = columns_.items[at];
        const double reduced = cost_[at] - result_.row_price[row] - result_.column_price[column];
        const double distance = base + std::max(reduced, 0.0);
        if (distance >= std::min(best, distance_[row])) continue;
        if (distance_[row] == kUnreached) reached_.push_back(row);
        distance_[row] = distance;
        reached_from_[row] = column;
        if (column_of_row_[row] == kNone) {
          best = distance;
          best_row = row;
        } else {
          queue.emplace(distance, arrivals++, row);
        }
      }
    };
    relax(root, 0);
    while (!queue.empty() && std::get<0>(queue.top()) < best) {
      const auto [distance, arrival, row] = queue.top();
      queue.pop();
      if (distance == distance_[row]) relax(column_of_row_[row], distance);
    }
    return best_row;
  }

  const Lists& columns_;
  std::span<const double> cost_;
  Matching result_;
  Indices column_of_row_, reached_from_, reached_;
  std::vector<double> distance_;
};

}  // namespace

std::optional<Matching> cheapest_matching(const Lists& columns, int32_t rows,
                                          std::span<const double> cost) {
  return Matcher(columns, rows, cost).run();
}

}  // namespace jax_sla
