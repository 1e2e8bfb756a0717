// Our own dense kernels. Each function only queues its work.
#pragma once

#include "gpu/dense/matrices.h"
#include "gpu/device.h"

namespace jax_sla::gpu {

// The libraries count pivots from 1, and we from 0. Both ways, one that lies outside the matrix
// becomes "no swap", so that it can never send a kernel outside its buffers.
int* to_library_pivots(Device& device, Piece<const int> ours);
void from_library_pivots(Device& device, int rows, Piece<int> pivots);

// A device array of the address of each member.
void** addresses(Device& device, const void* first, int64_t stride_in_bytes, int count);

// What a kernel makes of Q and a matrix c: the first columns of Q, Q c or Q^H c.
enum class Product { kColumnsOfQ, kQTimes, kAdjointTimes };

template <class T>
struct Kernels {
  static void set_to_identity(Device& device, Piece<T> a);

  // Like `Library::getrf`, for any shape.
  static void getrf(Device& device, Piece<T> a, int* pivots, int* info);

  // Like `Library::potrf`. A failure shows only on the diagonal, as NaN or 0; `info` stays 0.
  static void potrf(Device& device, Piece<T> a, int* info);

  // `v` holds one reflector in each column, and `tau` one column.
  static void apply_reflectors(Device& device, Product product, Piece<const T> v,
                               Piece<const T> tau, Piece<T> c);
};

}  // namespace jax_sla::gpu
