// The operands that the CPU's and the GPU's copy handlers share, with their shapes checked.
//
// The arrays of b come first, and then those of a if they are others. Results take the buffers of
// those that are written. Then come the fields of `CopyEntries`.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "calls/buffers.h"
#include "core/copy.h"

namespace jax_sla {

class CopyCall {
 public:
  const CopyBounds bounds;
  const Marked marked;
  std::vector<CopyLeaf> leaves;

  explicit CopyCall(const Call& call)
      : bounds{call.ranged("a_rows"), call.ranged("b_rows"), call.flag("is_one_buffer")},
        marked(call.ranged("marked", Marked::kNothing, Marked::kAllOfB)),
        call_(call),
        row_bytes_(call.attribute<ffi::Span<const int64_t>>("row_bytes")),
        arrays_(row_bytes_.size() * (bounds.is_one_buffer ? 1 : 2)),
        model_(call_.operand(arrays_)) {
    const auto marks = call.attribute<ffi::Span<const int64_t>>("marks");
    const size_t count = row_bytes_.size();
    require(marks.size() == count && length_of(model_) <= INT32_MAX / 3);

    const bool writes_a = call.flag("writes_a");
    for (size_t k = 0; k < (writes_a ? 2 * count : count); ++k) {
      const Input result = call.result(k);
      require(result.untyped_data() == call_.operand(k).untyped_data() &&
              std::ranges::equal(leading_axes(result), batch_of(model_)));
    }
    for (size_t k = 0; k < count; ++k) {
      const Input b = call_.operand(k), a = call_.operand(arrays_ - count + k);
      const CopyLeaf& leaf = leaves.emplace_back(
          CopyLeaf{static_cast<char*>(a.untyped_data()), static_cast<char*>(b.untyped_data()),
                   member_bytes(a), member_bytes(b), row_bytes_[k], static_cast<char>(marks[k])});
      const auto holds = [&](int64_t rows, int64_t bytes) {
        return leaf.row_bytes == 0 || (leaf.row_bytes > 0 && rows <= bytes / leaf.row_bytes);
      };
      require(holds(bounds.a_rows, leaf.a_bytes) && holds(bounds.b_rows, leaf.b_bytes));
      require(bounds.is_one_buffer || leaf.a != leaf.b || leaf.a_bytes == 0 || leaf.b_bytes == 0);
    }
  }

  // An array with the shape of a field of the entries.
  const Input& model() const { return model_; }

  // Calls `use(entries)`, for the entries' type of index.
  template <class Use>
  void with_entries(const Use& use) const {
    model_.element_type() == ffi::S64 ? use(entries<int64_t>()) : use(entries<int32_t>());
  }

  // The k-th operand after the arrays, with so many integers for each member.
  template <class Index>
  const Index* descriptor(size_t k, int64_t length) const {
    const ffi::DataType dtype = sizeof(Index) == 8 ? ffi::S64 : ffi::S32;
    return static_cast<Index*>(
        checked("a descriptor", call_.operand(arrays_ + k), model_, length, dtype));
  }

 private:
  template <class Index>
  CopyEntries<Index> entries() const {
    const int64_t count = length_of(model_);
    const auto field = [&](size_t k) { return descriptor<Index>(k, count); };
    return {field(0),
            field(1),
            field(2),
            field(3),
            descriptor<int32_t>(4, 1),
            product(batch_of(model_)),
            count};
  }

  BatchLayout::Shape leading_axes(const Input& array) const {
    const size_t rank = batch_of(model_).size();
    require(array.dimensions().size() > rank);
    return {array.dimensions().begin(), rank};
  }

  int64_t member_bytes(const Input& array) const {
    return static_cast<int64_t>(array.size_bytes()) /
           std::max<int64_t>(product(leading_axes(array)), 1);
  }

  static int64_t product(BatchLayout::Shape shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }

  static void require(bool holds) {
    if (!holds) throw std::invalid_argument("a copy's buffers do not match its attributes");
  }

  const Call& call_;
  ffi::Span<const int64_t> row_bytes_;
  size_t arrays_;
  Input model_;
};

}  // namespace jax_sla
