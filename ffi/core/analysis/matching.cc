// Runs a `Matcher` on the host's heap.
#include "core/analysis/matching.h"

#include <memory>

namespace jax_sla {
namespace {

// Its memory is not cleared, so the queue's pages cost nothing until it grows into them.
struct Heap {
  std::vector<std::unique_ptr<std::byte[]>> blocks;

  template <class T>
  T* take(int64_t count) {
    blocks.push_back(std::make_unique_for_overwrite<std::byte[]>(count * sizeof(T)));
    return reinterpret_cast<T*>(blocks.back().get());
  }
};

}  // namespace

std::optional<Matching> cheapest_matching(const Lists& columns, int32_t rows,
                                          std::span<const double> cost) {
  const int32_t n = columns.size();
  Heap heap;
  const Matcher<int64_t> matcher({rows, n, columns.start.data(), columns.items.data(), cost.data()},
                                 std::ssize(cost), heap);
  if (!matcher.run()) return std::nullopt;
  return Matching{{matcher.row_of_column, matcher.row_of_column + n},
                  {matcher.row_price, matcher.row_price + rows},
                  {matcher.column_price, matcher.column_price + n}};
}

}  // namespace jax_sla
