// Calls LAPACK and BLAS through the addresses that `load_lapack` has found.
#include "cpu/dense/lapack.h"

#include <dlfcn.h>

#include <stdexcept>
#include <utility>

#include "cpu/dense/lapack_threads.h"
#include "cpu/subnormals.h"

namespace jax_sla {
namespace {

struct Routine {
  const char *real_name, *complex_name;
  void* address[4] = {};  // for s, d, c and z
};

Routine getrf{"getrf", "getrf"}, potrf{"potrf", "potrf"}, trsm{"trsm", "trsm"},
    trsv{"trsv", "trsv"}, geqrf{"geqrf", "geqrf"}, orgqr{"orgqr", "ungqr"}, ormqr{"ormqr", "unmqr"},
    hetrf{"sytrf", "hetrf"}, hetrs{"sytrs", "hetrs"}, sytrf{"sytrf", "sytrf"}, gemm{"gemm", "gemm"},
    gemv{"gemv", "gemv"};

// Fortran takes everything by address.
template <class Value>
auto by_address(Value& value) {
  if constexpr (std::is_pointer_v<Value>) {
    return value;
  } else {
    return &value;
  }
}

template <class Value>
auto narrowed(Value value) {
  if constexpr (std::is_same_v<Value, int64_t>) {
    if (!std::in_range<int>(value)) throw std::invalid_argument("a size exceeds LAPACK's 32 bits");
    return static_cast<int>(value);
  } else {
    return value;
  }
}

template <class T, class... Values>
void call_as_it_is(const Routine& routine, Values... values) {
  void* address = routine.address[kLapackVariant<T>];
  if (!address) throw std::logic_error("LAPACK has not been loaded");
  const LapackCall limit;
  [address](auto... narrow) {
    reinterpret_cast<void (*)(decltype(by_address(narrow))...)>(address)(by_address(narrow)...);
  }(narrowed(values)...);
}

template <class T, class... Values>
void call(const Routine& routine, Values... values) {
  // LAPACK multiplies by the reciprocals of huge numbers, which are subnormal and must be kept.
  const Subnormals mode(Subnormals::kKept);
  call_as_it_is<T>(routine, values...);
}

// For routines whose last argument is `info`.
template <class T, class... Values>
int call_with_info(const Routine& routine, Values... values) {
  int info = 0;
  call<T>(routine, values..., &info);
  if (info < 0) throw std::logic_error(std::string(routine.real_name) + " refused an argument");
  return info;
}

template <class T>
int64_t leading(const View<T>& a) {
  return std::max({a.columns > 1 ? a.across : 0, a.rows, int64_t{1}});
}

template <class T>
int64_t length(std::span<T> scratch) {
  return std::min<int64_t>(std::ssize(scratch), INT32_MAX);
}

char letter(Triangle triangle, bool transposed = false) {
  return (triangle == Triangle::kLower) != transposed ? 'L' : 'U';
}

// Adds to `info` the NaN pivots that LAPACK lets pass. An upper triangle is factored from its end.
template <class T>
int counting_nan(int info, const View<T>& factor, Triangle triangle) {
  for (int64_t step = 0; step < factor.rows; ++step) {
    const int64_t k = triangle == Triangle::kLower ? step : factor.rows - 1 - step;
    if (k + 1 == info || std::isnan(real_part(factor(k, k)))) return static_cast<int>(k + 1);
  }
  return 0;
}

}  // namespace

void load_lapack(const std::function<void*(const std::string&)>& find) {
  for (Routine* routine : {&getrf, &potrf, &trsm, &trsv, &geqrf, &orgqr, &ormqr, &hetrf, &hetrs,
                           &sytrf, &gemm, &gemv}) {
    for (int k = 0; k < 4; ++k) {
      routine->address[k] =
          find("sdcz"[k] + std::string(k < 2 ? routine->real_name : routine->complex_name));
    }
  }
  // A search in the library that holds a routine also covers those that it links.
  Dl_info holder;
  void* library = dladdr(getrf.address[0], &holder)
                      ? dlopen(holder.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                      : nullptr;
  find_thread_control(
      [=](const std::string& name) { return library ? dlsym(library, name.c_str()) : nullptr; });
}

template <Number T>
void factor_lu(const View<T>& a, int32_t* pivots) {
  call_with_info<T>(getrf, a.rows, a.columns, a.data, leading(a), pivots);
  for (int64_t k = 0; k < a.order(); ++k) {
    // LAPACK does not say what its search makes of NaN, so the range is enforced.
    pivots[k] = static_cast<int32_t>(std::clamp<int64_t>(pivots[k] - 1, k, a.rows - 1));
  }
}

template <Number T>
int factor_cholesky(const View<T>& a, T*) {
  const bool by_rows = a.down != 1;
  const int info = call_with_info<T>(potrf, letter(Triangle::kLower, by_rows), a.rows, a.data,
                                     leading(a.transposed(by_rows)));
  return counting_nan(info, a, Triangle::kLower);
}

template <Number T>
void solve_triangular(const View<T>& a, Triangle triangle, Diagonal diagonal, const View<T>& b) {
  const bool by_rows = a.down != 1;
  const char uplo = letter(triangle, by_rows), trans = by_rows ? 'T' : 'N';
  const char diag = diagonal == Diagonal::kUnit ? 'U' : 'N';
  const int64_t lda = leading(a.transposed(by_rows));
  if (b.columns == 1) return call<T>(trsv, uplo, trans, diag, a.rows, a.data, lda, b.data, 1);
  call<T>(trsm, 'L', uplo, trans, diag, b.rows, b.columns, from_real<T>(1), a.data, lda, b.data,
          leading(b));
}

// Subnormal numbers stay flushed: fill that decays into them would stall the processor.
template <Number T>
void multiply_by_blas(const View<T>& c, const View<T>& a, const View<T>& b, bool subtracts) {
  const auto is_by_rows = [](const View<T>& view) { return view.down != 1; };
  if (c.columns > 1 && (c.rows == 1 || c.down != 1)) {
    return multiply_by_blas(c.transposed(), b.transposed(), a.transposed(), subtracts);
  }
  const T alpha = from_real<T>(subtracts ? -1 : 1), beta = from_real<T>(subtracts);
  const View<T> left = a.transposed(is_by_rows(a)), right = b.transposed(is_by_rows(b));
  const char left_trans = is_by_rows(a) ? 'T' : 'N', right_trans = is_by_rows(b) ? 'T' : 'N';
  if (c.columns == 1) {
    return call_as_it_is<T>(gemv, left_trans, left.rows, left.columns, alpha, a.data, leading(left),
                            b.data, b.down, beta, c.data, c.down);
  }
  call_as_it_is<T>(gemm, left_trans, right_trans, c.rows, c.columns, a.columns, alpha, a.data,
                   leading(left), b.data, leading(right), beta, c.data, leading(c));
}

template <Number T>
void factor_qr(const View<T>& a, T* tau, std::span<T> scratch) {
  call_with_info<T>(geqrf, a.rows, a.columns, a.data, leading(a), tau, scratch.data(),
                    length(scratch));
}

template <Number T>
void form_q(const View<T>& a, const T* tau, int64_t count, std::span<T> scratch) {
  call_with_info<T>(orgqr, a.rows, a.columns, count, a.data, leading(a), tau, scratch.data(),
                    length(scratch));
}

template <Number T>
void apply_q(const View<T>& a, const T* tau, bool adjoint, const View<T>& c, std::span<T> scratch) {
  const char trans = !adjoint ? 'N' : kIsComplex<T> ? 'C' : 'T';
  call_with_info<T>(ormqr, 'L', trans, c.rows, c.columns, a.order(), a.data, leading(a), tau,
                    c.data, leading(c), scratch.data(), length(scratch));
}

template <Number T>
int factor_indefinite(const View<T>& a, Triangle triangle, int32_t* pivots, std::span<T> scratch,
                      bool hermitian) {
  const int info = call_with_info<T>(hermitian ? hetrf : sytrf, letter(triangle), a.rows, a.data,
                                     leading(a), pivots, scratch.data(), length(scratch));
  return counting_nan(info, a, triangle);
}

template <Number T>
void solve_indefinite(const View<T>& a, Triangle triangle, const int32_t* pivots,
                      const View<T>& b) {
  call_with_info<T>(hetrs, letter(triangle), a.rows, b.columns, a.data, leading(a), pivots, b.data,
                    leading(b));
}

#define JAX_SLA_INSTANTIATE(T)                                                            \
  template void multiply_by_blas(const View<T>&, const View<T>&, const View<T>&, bool);   \
  template void factor_lu(const View<T>&, int32_t*);                                      \
  template int factor_cholesky(const View<T>&, T*);                                       \
  template void solve_triangular(const View<T>&, Triangle, Diagonal, const View<T>&);     \
  template void factor_qr(const View<T>&, T*, std::span<T>);                              \
  template void form_q(const View<T>&, const T*, int64_t, std::span<T>);                  \
  template void apply_q(const View<T>&, const T*, bool, const View<T>&, std::span<T>);    \
  template int factor_indefinite(const View<T>&, Triangle, int32_t*, std::span<T>, bool); \
  template void solve_indefinite(const View<T>&, Triangle, const int32_t*, const View<T>&);
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
