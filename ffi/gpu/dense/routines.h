// The dense routines for whole batches: cut into pieces that the vendors' libraries can take, with
// pivots that count from 0. Each overwrites its last matrix argument.
#pragma once

#include <algorithm>
#include <climits>

#include "gpu/dense/fused.h"
#include "gpu/dense/kernels.h"
#include "gpu/dense/library.h"

namespace jax_sla::gpu {

template <class Visit>
void for_each_range(int64_t total, int64_t most, const Visit& visit) {
  most = std::max<int64_t>(most, 1);
  for (int64_t first = 0; first < total; first += most) {
    visit(Range{first, std::min(most, total - first)});
  }
}

// Visits ranges of members, within which offsets fit 32 bits.
template <class T, class Visit>
void in_pieces(Device& device, const Matrices<T>& a, const Visit& visit,
               int64_t most = kMostBlocks) {
  if (a.empty()) return;
  for_each_range(a.count, std::min(most, INT_MAX / a.stride),
                 [&](Range members) { device.with_own_scratch([&] { visit(members); }); });
}

// Visits ranges of members, each with a piece of their right-hand sides.
template <class T, class Visit>
void in_pieces(Device& device, const Matrices<const T>& a, const Matrices<T>& b, const Visit& visit,
               int64_t most = kMostBlocks) {
  // With few matrices for many right-hand sides, each gets calls of its own.
  const bool singly = most == 1 || b.columns / kMostThreads >= b.count;
  const auto visit_columns = [&](Range members) {
    const int64_t width = std::min(singly ? kMostBlocks : kMostThreads, INT_MAX / b.rows);
    for_each_range(b.columns, width, [&](Range columns) {
      device.with_own_scratch([&] { visit(members, piece_of(b, members, columns)); });
    });
  };
  in_pieces(device, b, visit_columns,
            singly ? 1 : std::min(most, INT_MAX / std::max<int64_t>(a.stride, 1)));
}

template <class T>
void getrf(Device& device, Matrices<int> pivots, int* info, Matrices<T> a) {
  if (a.empty()) set_to_zero(device.stream(), info, a.count);
  in_pieces(device, a, [&](Range members) {
    const Piece<T> piece = piece_of(a, members);
    Library<T>::getrf(device, piece, pivots[members.first], info + members.first);
    from_library_pivots(device, piece.rows, piece_of(pivots, members));
  });
}

template <class T>
void getrs(Device& device, Operation operation, Matrices<const T> lu, Matrices<const int> pivots,
           Matrices<T> b) {
  in_pieces(device, lu, b, [&](Range members, Piece<T> piece) {
    Library<T>::getrs(device, operation, piece_of(lu, members),
                      to_library_pivots(device, piece_of(pivots, members)), piece);
  });
}

template <class T>
void getri(Device& device, Matrices<const T> lu, Matrices<const int> pivots, Matrices<T> inverse) {
  in_pieces(device, inverse, [&](Range members) {
    const Piece<const T> piece = piece_of(lu, members);
    Library<T>::getri(device, piece, to_library_pivots(device, piece_of(pivots, members)),
                      piece_of(inverse, members));
  });
}

template <class T>
void potrf(Device& device, int* info, Matrices<T> a) {
  if (a.empty()) set_to_zero(device.stream(), info, a.count);
  in_pieces(device, a, [&](Range members) {
    Library<T>::potrf(device, piece_of(a, members), info + members.first);
  });
}

template <class T>
void potrs(Device& device, bool lower, Matrices<const T> c, Matrices<T> b) {
  in_pieces(device, c, b, [&](Range members, Piece<T> piece) {
    Library<T>::potrs(device, lower, piece_of(c, members), piece);
  });
}

template <class T>
void trsm(Device& device, Triangle triangle, Operation operation, Matrices<const T> a,
          Matrices<T> b) {
  in_pieces(device, a, b, [&](Range members, Piece<T> piece) {
    Library<T>::trsm(device, triangle, operation, piece_of(a, members), piece);
  });
}

// `factor` is the library's geqrf or gerqf.
template <class T>
void factor_by_reflectors(Device& device, void (*factor)(Device&, Piece<T>, T*), Matrices<T> tau,
                          Matrices<T> a) {
  in_pieces(device, a,
            [&](Range members) { factor(device, piece_of(a, members), tau[members.first]); });
}

// A thread of our kernel passes over all the reflectors of its member. The libraries use the whole
// device for one member, but take as long to start as a thread takes for a few thousand entries.
template <class T>
bool suits_our_kernel(const Matrices<const T>& v) {
  return v.rows * v.columns / 4096 < v.count;
}

// Keeps the kernel's scratch, which is as large as a piece, near 2^26 numbers.
template <class T>
int64_t members_for_our_kernel(const Matrices<T>& c) {
  return std::min(kMostBlocks, (int64_t{1} << 26) / c.stride);
}

template <class T>
T* scratch_copy(Device& device, const T* values, int64_t count) {
  T* kept = device.scratch<T>(count);
  copy(device.stream(), values, count, kept);
  return kept;
}

template <class T>
void orgqr(Device& device, Matrices<const T> v, Matrices<const T> tau, Matrices<T> q) {
  if (q.empty()) return;
  const auto ours = [&](Range members) {
    Kernels<T>::apply_reflectors(device, Product::kColumnsOfQ, piece_of(v, members),
                                 piece_of(tau, members), piece_of(q, members));
  };
  const auto theirs = [&](Range member) {
    const Piece<T> piece = piece_of(q, member);
    const int reflectors = piece_of(v, member).columns;
    copy(device.stream(), v[member.first], v.rows * reflectors, piece.data);
    set_to_zero(device.stream(), piece.data + v.rows * reflectors,
                q.rows * (q.columns - reflectors));
    Library<T>::orgqr(device, reflectors, scratch_copy(device, tau[member.first], reflectors),
                      piece);
  };
  if (suits_our_kernel(v)) {
    in_pieces(device, q, ours, members_for_our_kernel(q));
  } else {
    in_pieces(device, q, theirs, 1);
  }
}

template <class T>
void ormqr(Device& device, bool adjoint, Matrices<const T> v, Matrices<const T> tau,
           Matrices<T> c) {
  if (c.empty() || v.empty()) return;
  const auto ours = [&](Range members, Piece<T> piece) {
    Kernels<T>::apply_reflectors(device, adjoint ? Product::kAdjointTimes : Product::kQTimes,
                                 piece_of(v, members), piece_of(tau, members), piece);
  };
  const auto theirs = [&](Range member, Piece<T> piece) {
    const int reflectors = piece_of(v, member).columns;
    T* kept = scratch_copy(device, v[member.first], v.rows * reflectors);
    Library<T>::ormqr(device, adjoint, reflectors, kept,
                      scratch_copy(device, tau[member.first], reflectors), piece);
  };
  if (suits_our_kernel(v)) {
    in_pieces(device, v, c, ours, members_for_our_kernel(c));
  } else {
    in_pieces(device, v, c, theirs, 1);
  }
}

// `kernel` is one of `Fused`, and gets pieces of `a`, `result` and `report`.
template <class T, class Kernel>
void run_fused(Device& device, const Kernel& kernel, Matrices<const T> a, Matrices<int> steps,
               Matrices<Real<T>> residual, Matrices<Real<T>> error, Matrices<T> result) {
  if (a.rows == 0) throw std::invalid_argument("the matrix is empty");
  const auto visit = [&](Range members) {
    kernel(device, piece_of(a, members), piece_of(result, members),
           Report<T>{steps[members.first], residual[members.first], error[members.first]});
  };
  // Our grids have one axis, which HIP ends at 2^32 threads.
  in_pieces(device, result, visit, int64_t{1} << 24);
}

}  // namespace jax_sla::gpu
