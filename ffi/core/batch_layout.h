// How a batch of vectors lines up with a batch of matrices. Each matrix is a "member". The vectors
// along a shared axis all use one matrix, and are its "columns". Each pair of these is one system.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace jax_sla {

class BatchLayout {
 public:
  using Shape = std::span<const int64_t>;

  struct Axis {
    int64_t extent, vector_stride, matrix_stride;
  };

  // Bit i of `shared_axes` marks axis i. The matrices may hold copies along it; the first is used.
  // One matrix for all vectors may also have no batch axes.
  BatchLayout(Shape vectors, Shape matrices, uint64_t shared_axes) {
    if ((!matrices.empty() && vectors.size() != matrices.size()) || vectors.size() > 64) {
      throw std::invalid_argument("operands differ in their number of batch axes");
    }
    int64_t vector_stride = 1, matrix_stride = 1;
    for (size_t axis = vectors.size(); axis-- > 0;) {
      const bool shared = shared_axes >> axis & 1;
      const int64_t count = matrices.empty() ? 1 : matrices[axis];
      if (shared ? count < 1 : count != vectors[axis]) {
        throw std::invalid_argument("operands differ in their batch shape");
      }
      (shared ? columns_ : members_) *= vectors[axis];
      if (vectors[axis] > 1) {
        (shared ? column_axes_ : member_axes_)
            .push_back({vectors[axis], vector_stride, matrix_stride});
      }
      vector_stride *= vectors[axis];
      matrix_stride *= count;
    }
  }

  int64_t members() const { return members_; }
  int64_t columns() const { return columns_; }
  int64_t systems() const { return members_ * columns_; }

  // Innermost first, and without those of size 1.
  std::span<const Axis> member_axes() const { return member_axes_; }
  std::span<const Axis> column_axes() const { return column_axes_; }

  // Indices into the flattened batches.
  int64_t matrix(int64_t member) const {
    return offset(member_axes_, first_member_ + member, &Axis::matrix_stride);
  }
  int64_t system(int64_t member, int64_t column) const {
    return offset(member_axes_, first_member_ + member, &Axis::vector_stride) +
           column_offset(column);
  }
  int64_t column_offset(int64_t column) const {
    return offset(column_axes_, column, &Axis::vector_stride);
  }

  // In no particular order.
  template <class Visit>
  void for_each_system(const Visit& visit) const {
    if (!is_slice()) {
      for (int64_t system = 0, end = systems(); system < end; ++system) visit(system);
      return;
    }
    for (int64_t member = 0; member < members_; ++member) {
      for (int64_t column = 0; column < columns_; ++column) visit(system(member, column));
    }
  }

  // The members from `first` up to `end`, in the same buffers.
  BatchLayout slice(int64_t first, int64_t end) const {
    BatchLayout part = *this;
    part.first_member_ += first;
    part.members_ = end - first;
    return part;
  }

 private:
  bool is_slice() const {
    int64_t all = 1;
    for (const Axis& axis : member_axes_) all *= axis.extent;
    return members_ != all;
  }

  static int64_t offset(const std::vector<Axis>& axes, int64_t index, int64_t Axis::* stride) {
    if (axes.empty()) return 0;
    int64_t total = 0;
    for (size_t k = 0; k + 1 < axes.size(); index /= axes[k++].extent) {
      total += index % axes[k].extent * axes[k].*stride;
    }
    return total + index * axes.back().*stride;
  }

  std::vector<Axis> member_axes_, column_axes_;
  int64_t first_member_ = 0, members_ = 1, columns_ = 1;
};

}  // namespace jax_sla
