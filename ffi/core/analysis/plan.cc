#include "core/analysis/plan.h"

#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace jax_sla {
namespace {

// Change it with the layout, so that a program exported with another layout is refused.
constexpr int32_t kLayoutTag = 0x534c4101;

}  // namespace

// The tag, then each table as its length followed by its records.
std::vector<int32_t> flatten(PlanTables<OwnedTable> tables) {
  size_t total = 1;
  tables.for_each_table(
      [&](const auto& table) { total += 1 + std::span(table).size_bytes() / sizeof(int32_t); });
  std::vector<int32_t> words(total);
  int32_t* next = words.data();
  *next++ = kLayoutTag;
  tables.for_each_table([&](const auto& table) {
    const size_t bytes = std::span(table).size_bytes();
    *next++ = static_cast<int32_t>(table.size());
    if (bytes > 0) std::memcpy(next, table.data(), bytes);
    next += bytes / sizeof(int32_t);
  });
  return words;
}

Plan::Plan(std::span<const int32_t> words) {
  const auto take = [&](size_t count) {
    if (count > words.size()) throw std::invalid_argument("the analysis array is cut short");
    const int32_t* taken = words.data();
    words = words.subspan(count);
    return taken;
  };
  if (*take(1) != kLayoutTag) {
    throw std::invalid_argument("the analysis array comes from another version of jax_sla");
  }
  for_each_table([&]<class Record>(TableView<Record>& table) {
    const size_t length = static_cast<uint32_t>(*take(1));
    table = {reinterpret_cast<const Record*>(take(length * sizeof(Record) / sizeof(int32_t))),
             length};
  });
}

}  // namespace jax_sla
