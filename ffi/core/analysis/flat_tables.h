// Index tables travel through XLA as one flat int32 array: a tag, then each table as its length
// followed by its records. The tag changes with the layout, so that a program exported with
// another layout is refused.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

namespace jax_sla {

template <class T>
using OwnedTable = std::vector<T>;
template <class T>
using TableView = std::span<const T>;

template <class Tables>
std::vector<int32_t> flatten_tables(int32_t tag, Tables&& tables) {
  size_t total = 1;
  tables.for_each_table(
      [&](const auto& table) { total += 1 + std::span(table).size_bytes() / sizeof(int32_t); });
  std::vector<int32_t> words(total);
  int32_t* next = words.data();
  *next++ = tag;
  tables.for_each_table([&](const auto& table) {
    const size_t bytes = std::span(table).size_bytes();
    *next++ = static_cast<int32_t>(table.size());
    if (bytes > 0) std::memcpy(next, table.data(), bytes);
    next += bytes / sizeof(int32_t);
  });
  return words;
}

inline constexpr auto kReadInPlace = [](const int32_t* word) { return *word; };

// Points `tables` into `words` and returns the rest, or throws std::invalid_argument. `read` gives
// the tag and each length.
template <class Tables, class Read = decltype(kReadInPlace)>
std::span<const int32_t> view_tables(int32_t tag, std::span<const int32_t> words, Tables& tables,
                                     const Read& read = kReadInPlace) {
  const auto take = [&](size_t count) {
    if (count > words.size()) throw std::invalid_argument("the analysis array is cut short");
    const int32_t* taken = words.data();
    words = words.subspan(count);
    return taken;
  };
  if (read(take(1)) != tag) {
    throw std::invalid_argument("the analysis array comes from another version of jax_sla");
  }
  tables.for_each_table([&]<class Record>(TableView<Record>& table) {
    const size_t length = static_cast<uint32_t>(read(take(1)));
    table = {reinterpret_cast<const Record*>(take(length * sizeof(Record) / sizeof(int32_t))),
             length};
  });
  return words;
}

}  // namespace jax_sla
