// Remembers the pivoted factors of the last few matrices that were solved with a kept factor.
//
// A kept factor is an array whose size is fixed before any value is known, so it has no room for
// the fill of delayed pivots. A memo is found by the matrix's values, and holds exactly what would
// be computed again. So it changes the time of a solve, but never its result.
#pragma once

#include <memory>

#include "cpu/direct/job.h"

namespace jax_sla {

class Memo {
 public:
  // What was made of the values. The attempts of `try_in_turn` count on from the last.
  enum Kind { kOwnOrder, kMatching, kAttempt };

  Memo(const DirectJob& job, std::span<const std::byte> values, int kind);

  // Null if there is none.
  std::shared_ptr<const void> find() const;
  void keep(std::shared_ptr<const void> result, double bytes) const;

  struct Key {
    uint64_t pattern, sample;
    int32_t kind;
    Structure structure;
    DType dtype;

    bool operator==(const Key&) const = default;
  };

 private:
  Key key_;
  std::span<const std::byte> values_;
};

// `make()`, or what it gave for the same values before. A Result tells its `bytes()`.
template <class Result, class T, class Make>
std::shared_ptr<const Result> remembered(const DirectJob& job, const T* values, int64_t count,
                                         int kind, const Make& make) {
  if (!job.stored_factor || !job.b) return std::make_shared<const Result>(make());
  const Memo memo(job, std::as_bytes(std::span(values, count)), kind);
  if (const auto found = memo.find()) return std::static_pointer_cast<const Result>(found);
  const auto made = std::make_shared<const Result>(make());
  memo.keep(made, made->bytes());
  return made;
}

}  // namespace jax_sla
