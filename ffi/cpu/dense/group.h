// The parts that the dense routines share. Each routine is a function that allocates its working
// memory and returns a task, which one thread then runs on one group of matrices after another.
#pragma once

#include <functional>

#include "core/dense/pivots.h"
#include "cpu/dense/job.h"
#include "cpu/dense/lapack.h"
#include "cpu/dense/transfer.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A matrix for each lane of P, and the range of its right-hand sides to work on.
template <class P>
struct Group {
  int64_t members[kLanes<P>], matrices[kLanes<P>];
  int64_t first_system, end_system;

  // The lanes' parts of a buffer that has `length` items for each matrix.
  template <class Item = P>
  LaneArrays<Item> in(const void* buffer, int64_t length) const {
    return {buffer, length, matrices};
  }
  void load(const void* buffer, const View<P>& to) const {
    jax_sla::load(in(buffer, to.rows * to.columns), to);
  }
  void store(const View<P>& from, void* buffer, const Finish<P>& finish = {}) const {
    jax_sla::store(from, in(buffer, from.rows * from.columns), finish);
  }
  void store_info(Real<P> info, int32_t* buffer) const {
    for (int i = 0; i < kLanes<P>; ++i) buffer[matrices[i]] = static_cast<int32_t>(lane(info, i));
  }
};

template <class P>
using Task = std::function<void(const Group<P>&)>;

// A square matrix that is only read. LAPACK can read it where it is.
template <class P>
class ReadOnlyMatrix {
 public:
  ReadOnlyMatrix(const DenseJob& job, Arena& arena) : buffer_(job.a), n_(job.rows) {
    if constexpr (Lanes<P>) copy_ = new_matrix<P>(arena, n_, n_).transposed();
  }
  View<P> of(const Group<P>& group) const {
    if constexpr (Number<P>) return row_major(group.in(buffer_, n_ * n_), n_, n_);
    group.load(buffer_, copy_);
    return copy_;
  }

 private:
  const void* buffer_;
  int64_t n_;
  View<P> copy_{};
};

// Reads the caller's pivots, and returns the lanes that have one out of range. It becomes 0.
template <class P>
Mask<P> load_pivots(const DenseJob& job, const Group<P>& group, Pivot<P>* pivots) {
  Pivot<P> invalid{};
  group.template in<Pivot<P>>(job.pivots, job.rows).read(job.rows, [&](int64_t k, Pivot<P> row) {
    const auto is_outside = (row < 0) | (row >= static_cast<int32_t>(job.rows));
    pivots[k] = select(is_outside, Pivot<P>{}, row);
    invalid |= is_outside;
  });
  return convert<Real<P>>(invalid) != 0;
}

inline Triangle triangle_of(const DenseJob& job) {
  return job.lower ? Triangle::kLower : Triangle::kUpper;
}

// Scratch for the kernels, on matrices of at most this size.
template <class P>
std::span<P> take_scratch(Arena& arena, int64_t rows, int64_t columns) {
  const int64_t size = Number<P> ? lapack_scratch_size(columns) : kTileColumns<P> * rows;
  return {arena.take<P>(size), static_cast<size_t>(size)};
}

// The right-hand sides of a task, side by side as columns.
template <class P>
class RightHandSides {
 public:
  RightHandSides(const DenseJob& job, const DenseSchedule& schedule, Arena& arena)
      : job_(job),
        all_(new_matrix<P>(arena, job.b_length, job.b_count * schedule.systems_per_task)) {}

  int64_t most_columns() const { return all_.columns; }

  View<P> load(const Group<P>& group, bool conjugated = false) const {
    for_each_system(group, [&](const View<P>& b, const int64_t* systems) {
      jax_sla::load({job_.b, b.rows * b.columns, systems}, b);
    });
    const View<P> b = all_.strip(0, (group.end_system - group.first_system) * job_.b_count);
    conjugate_if(conjugated, b);
    return b;
  }

  void store(const Group<P>& group, const Finish<P>& finish, Real<P> info = Real<P>{}) const {
    for_each_system(group, [&](const View<P>& x, const int64_t* systems) {
      jax_sla::store(x, {job_.result, x.rows * x.columns, systems}, finish);
      for (int i = 0; job_.info && i < kLanes<P>; ++i) {
        job_.info[systems[i]] = static_cast<int32_t>(lane(info, i));
      }
    });
  }

 private:
  template <class Visit>
  void for_each_system(const Group<P>& group, const Visit& visit) const {
    for (int64_t k = group.first_system; k < group.end_system; ++k) {
      int64_t systems[kLanes<P>];
      for (int i = 0; i < kLanes<P>; ++i) systems[i] = job_.layout.system(group.members[i], k);
      const View<P> b = all_.strip((k - group.first_system) * job_.b_count, job_.b_count);
      visit((job_.is_rq ? b.upside_down() : b).transposed(job_.on_the_right), systems);
    }
  }

  const DenseJob& job_;
  View<P> all_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
