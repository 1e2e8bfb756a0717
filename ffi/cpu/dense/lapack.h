// The dense kernels for one matrix at a time, under the names of their twins in `core/dense`.
// They call a LAPACK with 32-bit integers. Views have columns of stride 1, unless stated.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/dense/view.h"

namespace jax_sla {

// Looks up each routine by its name, such as "dgetrf". Call it once, before any other function.
void load_lapack(const std::function<void*(const std::string&)>& find);

// What lets the blocked routines run at full speed on matrices of at most this many columns.
constexpr int64_t lapack_scratch_size(int64_t columns) { return 64 * (columns + 65); }

template <Number T>
void factor_lu(const View<T>& a, int32_t* pivots);
// Either stride of `a` may be the one that is 1, here and in `solve_triangular`.
template <Number T>
int factor_cholesky(const View<T>& a, T* scratch);
template <Number T>
void solve_triangular(const View<T>& a, Triangle triangle, Diagonal diagonal, const View<T>& b);

// c = a b, or c -= a b. Either stride of each may be the one that is 1.
template <Number T>
void multiply_by_blas(const View<T>& c, const View<T>& a, const View<T>& b, bool subtracts);

template <Number T>
void factor_qr(const View<T>& a, T* tau, std::span<T> scratch);
template <Number T>
void form_q(const View<T>& a, const T* tau, int64_t count, std::span<T> scratch);
template <Number T>
void apply_q(const View<T>& a, const T* tau, bool adjoint, const View<T>& c, std::span<T> scratch);

// As hetrf and hetrs, with their pivots. Unless it is `hermitian`, the factor is that of sytrf.
template <Number T>
int factor_indefinite(const View<T>& a, Triangle triangle, int32_t* pivots, std::span<T> scratch,
                      bool hermitian = true);
template <Number T>
void solve_indefinite(const View<T>& a, Triangle triangle, const int32_t* pivots, const View<T>& b);

}  // namespace jax_sla
