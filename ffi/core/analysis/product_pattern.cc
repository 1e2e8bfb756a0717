// Row i of A B is the union of the rows of B that row i of A names. A mark on each column tells
// whether row i has it yet.
#include "core/analysis/product_pattern.h"

#include "core/interrupt.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

constexpr const char* kAdvice = "apply one matrix after the other, as in A @ (B @ x)";

bool is_valid(const RowSpans& rows, int64_t columns) {
  return !rows.start.empty() && rows.start.front() == 0 && std::ranges::is_sorted(rows.start) &&
         rows.start.back() <= std::ssize(rows.column) && all_below(rows.column, columns);
}

// A short list is sorted by counting the smaller items, which has no branch to mispredict.
void sort_distinct(std::span<const int32_t> items, int32_t* sorted) {
  if (items.size() > 64) return std::sort(sorted, std::ranges::copy(items, sorted).out);
  for (const int32_t item : items) {
    int32_t rank = 0;
    for (const int32_t other : items) rank += other < item;
    sorted[rank] = item;
  }
}

}  // namespace

ProductPattern::ProductPattern(RowSpans a, RowSpans b, int32_t columns)
    : a_(a), b_(b), rows_(static_cast<int32_t>(a.start.size() - 1)), columns_(columns) {
  if (columns < 0 || !is_valid(b, columns) || !is_valid(a, std::ssize(b.start) - 1)) {
    throw std::invalid_argument("the patterns do not fit each other");
  }
}

template <class Visit>
void ProductPattern::for_each_term(int32_t i, const Visit& visit) const {
  if (i % 256 == 0) Interruptible::check();
  for (int64_t k = a_.start[i], last = a_.start[i + 1]; k < last; ++k) {
    const int32_t inner = a_.column[k];
    for (int64_t m = b_.start[inner], end = b_.start[inner + 1]; m < end; ++m) visit(b_.column[m]);
  }
}

Indices ProductPattern::row_starts(int32_t most) const {
  const auto require = [=](int64_t count) {
    if (count > most) throw TooLarge("the product", count, most, "entries or more", kAdvice);
  };
  // A row is at least as long as the first row that it sums, which often settles it at once.
  int64_t least = 0, count = 0;
  for (int32_t i = 0; i < rows_; ++i) {
    if (a_.start[i] == a_.start[i + 1]) continue;
    const int32_t inner = a_.column[a_.start[i]];
    least += b_.start[inner + 1] - b_.start[inner];
  }
  require(least);
  Indices mark(columns_, kNone), start(rows_ + size_t{1});
  for (int32_t i = 0; i < rows_; ++i) {
    for_each_term(i, [&](int32_t j) { count += mark[j] != i, mark[j] = i; });
    require(count);
    start[i + 1] = static_cast<int32_t>(count);
  }
  return start;
}

void ProductPattern::list(std::span<int32_t> row, std::span<int32_t> column) const {
  Indices mark(columns_, kNone), found(columns_ + size_t{1});
  size_t first = 0, before = 0;
  for (int32_t i = 0; i < rows_; ++i) {
    size_t count = 0;
    for_each_term(i, [&](int32_t j) { found[count] = j, count += mark[j] != i, mark[j] = i; });
    if (first + count > std::min(row.size(), column.size())) throw std::length_error("no room");
    // On a grid, a row is mostly the one before it moved by one, and then needs no sorting.
    bool is_moved = count == before;
    for (size_t k = first; is_moved && k < first + count; ++k) {
      column[k] = column[k - count] + 1;
      is_moved = column[k] < columns_ && mark[column[k]] == i;
    }
    if (!is_moved) sort_distinct({found.data(), count}, column.data() + first);
    std::fill_n(row.begin() + first, count, i);
    first += count, before = count;
  }
}

}  // namespace jax_sla
