// The dense `Library` on cuBLAS and cuSOLVER.
#include "gpu/nvidia.h"

#include "gpu/dense/kernels.h"
#include "gpu/dense/library.h"

// Calls the variant of a routine for T. A few have another name for complex numbers.
#define JAX_SLA_CALL_EITHER(library, real, complex, ...)                      \
  check(kIsComplex<T> ? #library " " #complex : #library " " #real,           \
        for_dtype<T>(library##S##real, library##D##real, library##C##complex, \
                     library##Z##complex)(__VA_ARGS__))
#define JAX_SLA_CALL(library, name, ...) JAX_SLA_CALL_EITHER(library, name, name, __VA_ARGS__)

namespace jax_sla::gpu {
namespace {

// The batched routines give a member only a small part of the device, so a few large members are
// faster one by one. That is assumed once their order is this many times their number.
constexpr int kLuCrossover = 32, kCholeskyCrossover = 256, kQrCrossover = 8;

template <class T>
bool one_by_one(Piece<T> a, int crossover) {
  const int size = std::max(a.rows, a.columns);
  return a.count == 1 || (size > 64 && size / crossover >= a.count);
}

template <class T>
auto** pointers(Device& device, Piece<T> a) {
  return reinterpret_cast<decltype(native(a.data))*>(
      addresses(device, a.data, a.stride * int64_t{sizeof(T)}, a.count));
}

// For real numbers some routines refuse the adjoint, which is the transpose.
template <class T>
cublasOperation_t code_for(Operation operation) {
  if (operation == Operation::kNone) return CUBLAS_OP_N;
  return operation == Operation::kAdjoint && kIsComplex<T> ? CUBLAS_OP_C : CUBLAS_OP_T;
}

cublasFillMode_t fill_mode(bool lower) {
  return lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}

// For a routine whose `info` says no more than its status does.
int* unread_info(Device& device) { return device.scratch<int>(1); }

}  // namespace

template <class T>
void Library<T>::getrf(Device& device, Piece<T> a, int* pivots, int* info) {
  const int m = a.rows, n = a.columns;
  if (one_by_one(a, kLuCrossover)) {
    const CusolverHandle handle(device.stream());
    int size = 0;
    JAX_SLA_CALL(cusolverDn, getrf_bufferSize, handle, m, n, native(a.data), m, &size);
    T* work = device.scratch<T>(narrow(size, "the workspace"));
    for (int64_t i = 0; i < a.count; ++i) {
      JAX_SLA_CALL(cusolverDn, getrf, handle, m, n, native(a[i]), m, native(work),
                   pivots + i * a.diagonal(), info + i);
    }
  } else if (m == n) {
    const CublasHandle handle(device.stream());
    JAX_SLA_CALL(cublas, getrfBatched, handle, n, pointers(device, a), n, pivots, info, a.count);
  } else {
    Kernels<T>::getrf(device, a, pivots, info);
  }
}

template <class T>
void Library<T>::getrs(Device& device, Operation operation, Piece<const T> lu, int* pivots,
                       Piece<T> b) {
  const int n = lu.rows;
  if (one_by_one(lu, kLuCrossover)) {
    const CusolverHandle handle(device.stream());
    int* info = unread_info(device);
    for (int64_t i = 0; i < b.count; ++i) {
      JAX_SLA_CALL(cusolverDn, getrs, handle, code_for<T>(operation), n, b.columns, native(lu[i]),
                   n, pivots + i * n, native(b[i]), n, info);
    }
  } else {
    const CublasHandle handle(device.stream());
    int host_info = 0;
    JAX_SLA_CALL(cublas, getrsBatched, handle, code_for<T>(operation), n, b.columns,
                 pointers(device, lu), n, pivots, pointers(device, b), n, &host_info, b.count);
  }
}

template <class T>
void Library<T>::getri(Device& device, Piece<const T> lu, int* pivots, Piece<T> inverse) {
  const int n = lu.rows;
  if (one_by_one(lu, kLuCrossover)) {
    Kernels<T>::set_to_identity(device, inverse);
    getrs(device, Operation::kNone, lu, pivots, inverse);
  } else {
    const CublasHandle handle(device.stream());
    JAX_SLA_CALL(cublas, getriBatched, handle, n, pointers(device, lu), n, pivots,
                 pointers(device, inverse), n, device.scratch<int>(lu.count), lu.count);
  }
}

template <class T>
void Library<T>::potrf(Device& device, Piece<T> a, int* info) {
  const int n = a.rows;
  const CusolverHandle handle(device.stream());
  if (one_by_one(a, kCholeskyCrossover)) {
    int size = 0;
    JAX_SLA_CALL(cusolverDn, potrf_bufferSize, handle, fill_mode(true), n, native(a.data), n,
                 &size);
    T* work = device.scratch<T>(narrow(size, "the workspace"));
    for (int64_t i = 0; i < a.count; ++i) {
      JAX_SLA_CALL(cusolverDn, potrf, handle, fill_mode(true), n, native(a[i]), n, native(work),
                   size, info + i);
    }
  } else {
    JAX_SLA_CALL(cusolverDn, potrfBatched, handle, fill_mode(true), n, pointers(device, a), n, info,
                 a.count);
  }
}

// Not cuSOLVER's potrsBatched, which overwrites the other triangle of `c`: that is the caller's.
template <class T>
void Library<T>::potrs(Device& device, bool lower, Piece<const T> c, Piece<T> b) {
  trsm(device, {lower}, lower ? Operation::kNone : Operation::kAdjoint, c, b);
  trsm(device, {lower}, lower ? Operation::kAdjoint : Operation::kNone, c, b);
}

template <class T>
void Library<T>::trsm(Device& device, Triangle triangle, Operation operation, Piece<const T> a,
                      Piece<T> b) {
  const int n = a.rows;
  const T one = from_real<T>(1);
  const auto fill = fill_mode(triangle.lower);
  const auto diagonal = triangle.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const CublasHandle handle(device.stream());
  if (one_by_one(a, kLuCrossover)) {
    for (int64_t i = 0; i < b.count; ++i) {
      JAX_SLA_CALL(cublas, trsm, handle, CUBLAS_SIDE_LEFT, fill, code_for<T>(operation), diagonal,
                   n, b.columns, native(&one), native(a[i]), n, native(b[i]), n);
    }
  } else {
    JAX_SLA_CALL(cublas, trsmBatched, handle, CUBLAS_SIDE_LEFT, fill, code_for<T>(operation),
                 diagonal, n, b.columns, native(&one), pointers(device, a), n, pointers(device, b),
                 n, b.count);
  }
}

template <class T>
void Library<T>::geqrf(Device& device, Piece<T> a, T* tau) {
  const int m = a.rows, n = a.columns;
  const Piece<T> taus{tau, a.count, a.diagonal(), 1, a.diagonal()};
  if (one_by_one(a, kQrCrossover)) {
    const CusolverHandle handle(device.stream());
    int size = 0;
    JAX_SLA_CALL(cusolverDn, geqrf_bufferSize, handle, m, n, native(a.data), m, &size);
    T* work = device.scratch<T>(narrow(size, "the workspace"));
    int* info = unread_info(device);
    for (int64_t i = 0; i < a.count; ++i) {
      JAX_SLA_CALL(cusolverDn, geqrf, handle, m, n, native(a[i]), m, native(taus[i]), native(work),
                   size, info);
    }
  } else {
    const CublasHandle handle(device.stream());
    int host_info = 0;
    JAX_SLA_CALL(cublas, geqrfBatched, handle, m, n, pointers(device, a), m, pointers(device, taus),
                 &host_info, a.count);
  }
}

template <class T>
void Library<T>::orgqr(Device& device, int reflector_count, T* tau, Piece<T> q) {
  const int m = q.rows, n = q.columns, k = reflector_count;
  const CusolverHandle handle(device.stream());
  int size = 0;
  JAX_SLA_CALL_EITHER(cusolverDn, orgqr_bufferSize, ungqr_bufferSize, handle, m, n, k,
                      native(q.data), m, native(tau), &size);
  T* work = device.scratch<T>(narrow(size, "the workspace"));
  JAX_SLA_CALL_EITHER(cusolverDn, orgqr, ungqr, handle, m, n, k, native(q.data), m, native(tau),
                      native(work), size, unread_info(device));
}

template <class T>
void Library<T>::ormqr(Device& device, bool adjoint, int reflector_count, T* reflectors, T* tau,
                       Piece<T> c) {
  const int m = c.rows, n = c.columns, k = reflector_count;
  const auto operation = code_for<T>(adjoint ? Operation::kAdjoint : Operation::kNone);
  const CusolverHandle handle(device.stream());
  int size = 0;
  JAX_SLA_CALL_EITHER(cusolverDn, ormqr_bufferSize, unmqr_bufferSize, handle, CUBLAS_SIDE_LEFT,
                      operation, m, n, k, native(reflectors), m, native(tau), native(c.data), m,
                      &size);
  T* work = device.scratch<T>(narrow(size, "the workspace"));
  JAX_SLA_CALL_EITHER(cusolverDn, ormqr, unmqr, handle, CUBLAS_SIDE_LEFT, operation, m, n, k,
                      native(reflectors), m, native(tau), native(c.data), m, native(work), size,
                      unread_info(device));
}

#define JAX_SLA_INSTANTIATE(T) template struct Library<Aligned<T>>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)

}  // namespace jax_sla::gpu
