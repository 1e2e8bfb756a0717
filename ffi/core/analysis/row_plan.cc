// Compresses a pattern and its transpose by rows.
#include "core/analysis/row_plan.h"

#include <limits>

#include "core/analysis/lists.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

constexpr int32_t kLayoutTag = 0x534c5201;

CompressedRows<OwnedTable> narrowed(Lists lists, bool is_square) {
  Indices diagonal(is_square ? lists.size() : 0);
  for (int32_t i = 0; i < std::ssize(diagonal); ++i) {
    diagonal[i] = static_cast<int32_t>(lists.locate(i, i));
  }
  return {{lists.start.begin(), lists.start.end()}, std::move(lists.items), std::move(diagonal)};
}

}  // namespace

RowPlan::RowPlan(std::span<const int32_t> words) {
  further = view_tables(kLayoutTag, words, *this);
  if (transposed.start.empty()) transposed = plain;
}

std::vector<int32_t> compress_rows(std::span<const int32_t> row, std::span<const int32_t> column,
                                   int32_t rows, int32_t columns, bool symmetric) {
  const bool is_square = rows == columns;
  Lists plain = collect_lists(rows, [&](auto add) {
    for (int32_t i = 0; is_square && i < rows; ++i) add(i, i);
    for (size_t k = 0; k < row.size(); ++k) {
      add(row[k], column[k]);
      if (symmetric && is_square) add(column[k], row[k]);
    }
  });
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  const int64_t entries = std::ssize(plain.items);
  if (entries > kLimit) throw TooLarge("this pattern", entries, kLimit, "entries");

  RowPlanTables<OwnedTable> plan;
  plan.slots.resize(row.size());
  for (size_t k = 0; k < row.size(); ++k) {
    plan.slots[k] = static_cast<int32_t>(plain.locate(row[k], column[k]));
  }
  Lists transposed = collect_lists(columns, [&](auto add) {
    for (int32_t i = 0; i < rows; ++i) {
      for (int32_t j : plain[i]) add(j, i);
    }
  });
  Indices next(transposed.start.begin(), transposed.start.end());
  plan.mirror.resize(entries);
  for (int64_t k = 0; k < entries; ++k) plan.mirror[k] = next[plain.items[k]]++;
  const bool is_own_transpose = plain.start == transposed.start && plain.items == transposed.items;
  plan.plain = narrowed(std::move(plain), is_square);
  if (!is_own_transpose) plan.transposed = narrowed(std::move(transposed), is_square);
  transposed = {};  // the flat copy needs the room
  return flatten_tables(kLayoutTag, plan);
}

}  // namespace jax_sla
