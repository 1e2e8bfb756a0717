// The dense `Library` on rocBLAS and rocSOLVER.
#include "gpu/amd.h"

#include "gpu/dense/kernels.h"
#include "gpu/dense/library.h"

// Calls the variant of a routine for T. A few have another name for complex numbers.
#define JAX_SLA_CALL_EITHER(library, real, complex, ...)                                       \
  call_with_workspace(device, kIsComplex<T> ? #library " " #complex : #library " " #real,      \
                      for_dtype<T>(library##_s##real, library##_d##real, library##_c##complex, \
                                   library##_z##complex),                                      \
                      __VA_ARGS__)
#define JAX_SLA_BATCHED(library, name, ...) \
  JAX_SLA_CALL_EITHER(library, name##_strided_batched, name##_strided_batched, __VA_ARGS__)

namespace jax_sla::gpu {
namespace {

// For real numbers some routines refuse the adjoint, which is the transpose.
template <class T>
rocblas_operation code_for(Operation operation) {
  if (operation == Operation::kNone) return rocblas_operation_none;
  return operation == Operation::kAdjoint && kIsComplex<T> ? rocblas_operation_conjugate_transpose
                                                           : rocblas_operation_transpose;
}

rocblas_fill fill_mode(bool lower) { return lower ? rocblas_fill_lower : rocblas_fill_upper; }

// Before ROCm 7.14, races in rocSOLVER's getrf, getri or potrf can corrupt a result while `info`
// stays 0. No cheap test is sure to notice, so those routines are not called there.
bool has_races() {
  int version = 0;
  check("hipRuntimeGetVersion", hipRuntimeGetVersion(&version));
  const int major = version / 10'000'000, minor = version / 100'000 % 100;
  return std::pair(major, minor) < std::pair(7, 14);
}

// A batched solve takes only so many right-hand sides.
template <class T>
void invert_by_solving(Device& device, Piece<const T> lu, int* pivots, Piece<T> inverse) {
  Kernels<T>::set_to_identity(device, inverse);
  for (int first = 0, n = lu.rows; first < n; first += kMostThreads) {
    Piece<T> columns = inverse;
    columns.data += first * n, columns.columns = std::min<int>(kMostThreads, n - first);
    device.with_own_scratch(
        [&] { Library<T>::getrs(device, Operation::kNone, lu, pivots, columns); });
  }
}

}  // namespace

template <class T>
void Library<T>::getrf(Device& device, Piece<T> a, int* pivots, int* info) {
  if (has_races()) return Kernels<T>::getrf(device, a, pivots, info);
  JAX_SLA_BATCHED(rocsolver, getrf, a.rows, a.columns, native(a.data), a.rows, a.stride, pivots,
                  a.diagonal(), info, a.count);
}

template <class T>
void Library<T>::getrs(Device& device, Operation operation, Piece<const T> lu, int* pivots,
                       Piece<T> b) {
  const int n = lu.rows;
  JAX_SLA_BATCHED(rocsolver, getrs, code_for<T>(operation), n, b.columns, native(lu.data), n,
                  lu.stride, pivots, n, native(b.data), n, b.stride, b.count);
}

template <class T>
void Library<T>::getri(Device& device, Piece<const T> lu, int* pivots, Piece<T> inverse) {
  if (has_races()) return invert_by_solving(device, lu, pivots, inverse);
  const int n = lu.rows;
  JAX_SLA_BATCHED(rocsolver, getri_outofplace, n, native(lu.data), n, lu.stride, pivots, n,
                  native(inverse.data), n, inverse.stride, device.scratch<int>(lu.count), lu.count);
}

template <class T>
void Library<T>::potrf(Device& device, Piece<T> a, int* info) {
  if (has_races()) return Kernels<T>::potrf(device, a, info);
  JAX_SLA_BATCHED(rocsolver, potrf, fill_mode(true), a.rows, native(a.data), a.rows, a.stride, info,
                  a.count);
}

template <class T>
void Library<T>::potrs(Device& device, bool lower, Piece<const T> c, Piece<T> b) {
  const int n = c.rows;
  JAX_SLA_BATCHED(rocsolver, potrs, fill_mode(lower), n, b.columns, native(c.data), n, c.stride,
                  native(b.data), n, b.stride, b.count);
}

template <class T>
void Library<T>::trsm(Device& device, Triangle triangle, Operation operation, Piece<const T> a,
                      Piece<T> b) {
  const int n = a.rows;
  const T one = from_real<T>(1);
  const auto diagonal = triangle.unit_diagonal ? rocblas_diagonal_unit : rocblas_diagonal_non_unit;
  JAX_SLA_BATCHED(rocblas, trsm, rocblas_side_left, fill_mode(triangle.lower),
                  code_for<T>(operation), diagonal, n, b.columns, native(&one), native(a.data), n,
                  a.stride, native(b.data), n, b.stride, b.count);
}

template <class T>
void Library<T>::geqrf(Device& device, Piece<T> a, T* tau) {
  JAX_SLA_BATCHED(rocsolver, geqrf, a.rows, a.columns, native(a.data), a.rows, a.stride,
                  native(tau), a.diagonal(), a.count);
}

template <class T>
void Library<T>::gerqf(Device& device, Piece<T> a, T* tau) {
  JAX_SLA_BATCHED(rocsolver, gerqf, a.rows, a.columns, native(a.data), a.rows, a.stride,
                  native(tau), a.diagonal(), a.count);
}

template <class T>
void Library<T>::orgqr(Device& device, int reflector_count, T* tau, Piece<T> q) {
  JAX_SLA_CALL_EITHER(rocsolver, orgqr, ungqr, q.rows, q.columns, reflector_count, native(q.data),
                      q.rows, native(tau));
}

template <class T>
void Library<T>::ormqr(Device& device, bool adjoint, int reflector_count, T* reflectors, T* tau,
                       Piece<T> c) {
  JAX_SLA_CALL_EITHER(rocsolver, ormqr, unmqr, rocblas_side_left,
                      code_for<T>(adjoint ? Operation::kAdjoint : Operation::kNone), c.rows,
                      c.columns, reflector_count, native(reflectors), c.rows, native(tau),
                      native(c.data), c.rows);
}

#define JAX_SLA_INSTANTIATE(T) template struct Library<Aligned<T>>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)

}  // namespace jax_sla::gpu
