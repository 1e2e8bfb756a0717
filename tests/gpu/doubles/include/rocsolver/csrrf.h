// A test double of rocSOLVER's sparse refactorisation. Like it, this has no room for further fill.
#pragma once

#include "rocblas/rocblas.h"
#include "sparse_lu.h"

enum rocsolver_rfinfo_mode { rocsolver_rfinfo_mode_lu, rocsolver_rfinfo_mode_cholesky };

namespace doubles::csrrf {

struct Info {
  Queue* stream;
  bool is_cholesky = false;
  const int* analysed = nullptr;
  int columns = 0;
};

inline void expect_identity(const int* order, int n) {
  if (!expect_on_device(order, n, Access::kRead, "a permutation")) return;
  for (int i = 0; i < n; ++i)
    expect(order[i] == i, "the double knows no permutation but the identity");
}

inline rocblas_status submit(AmdHandle* handle, const char* name, Csr filled, Info* info,
                             Work work) {
  expect(info->stream == handle->stream, "the analysis belongs to another stream");
  expect(info->analysed == filled.start, "the analysis is missing, or that of other tables");
  return handle->submit(name, filled.rows, 1, std::move(work));
}

template <class T>
rocblas_status analysis(AmdHandle* handle, int n, int columns, int entries, int* start, int* column,
                        T* values, int filled, int* filled_start, int* filled_column, T* factors,
                        int* p, int* q, T* b, int ldb, Info* info) {
  expect(ldb >= n && b, "the right-hand sides are described wrongly");
  if (!handle->query) info->analysed = filled_start, info->columns = columns;
  return handle->submit("csrrf analysis", n, 1, [=] {
    Csr{n, entries, start, column}.read(values);
    Csr{n, filled, filled_start, filled_column}.read(factors);
    expect_identity(p, n), expect_identity(q, n);
  });
}

// For Cholesky it keeps L - I + D of L D L^T, which only its own solve reads.
template <class T>
rocblas_status refactor(AmdHandle* handle, bool cholesky, Csr a, T* values, Csr filled, T* factors,
                        Info* info) {
  expect(info->is_cholesky == cholesky, "the analysis is for the other factorisation");
  return submit(handle, "csrrf factorisation", filled, info, [=] {
    SparseRows<T> rows = a.read(values);
    if (cholesky) mirror_lower(rows, false);
    factor_rows(rows, cholesky);
    if (!expect_on_device(factors, filled.entries, Access::kWrite, "the factors")) return;
    for (int i = 0; i < a.rows; ++i) {
      for (int k = filled.start[i]; k < filled.start[i + 1]; ++k)
        factors[k] = rows[i][filled.column[k]];
    }
  });
}

template <class T>
rocblas_status refactlu(AmdHandle* handle, int n, int entries, int* start, int* column, T* values,
                        int filled, int* filled_start, int* filled_column, T* factors, int*, int*,
                        Info* info) {
  return refactor(handle, false, {n, entries, start, column}, values,
                  {n, filled, filled_start, filled_column}, factors, info);
}

template <class T>
rocblas_status refactchol(AmdHandle* handle, int n, int entries, int* start, int* column, T* values,
                          int filled, int* filled_start, int* filled_column, T* factors, int*,
                          Info* info) {
  return refactor(handle, true, {n, entries, start, column}, values,
                  {n, filled, filled_start, filled_column}, factors, info);
}

template <class T>
rocblas_status solve(AmdHandle* handle, int n, int columns, int entries, int* start, int* column,
                     T* factors, int*, int*, T* b, int ldb, Info* info) {
  const Csr filled{n, entries, start, column};
  expect(columns == info->columns, "the analysis is for another number of right-hand sides");
  return submit(handle, "csrrf solve", filled, info, [=, cholesky = info->is_cholesky] {
    SparseRows<T> rows = filled.read(factors);
    if (cholesky) mirror_lower(rows, false);
    for (int i = 0; cholesky && i < n; ++i) {
      for (auto& [j, value] : rows[i]) value *= j > i ? rows[i][i] : 1;
    }
    if (!expect_on_device(b, int64_t{ldb} * columns, Access::kWrite, "b")) return;
    for (int k = 0; k < columns; ++k) solve_rows(rows, false, b + int64_t{ldb} * k);
  });
}

}  // namespace doubles::csrrf

using rocsolver_rfinfo = doubles::csrrf::Info*;

#define CSRRF_DOUBLE(name)                                                     \
  inline constexpr auto rocsolver_scsrrf_##name = doubles::csrrf::name<float>; \
  inline constexpr auto rocsolver_dcsrrf_##name = doubles::csrrf::name<double>
CSRRF_DOUBLE(analysis);
CSRRF_DOUBLE(refactlu);
CSRRF_DOUBLE(refactchol);
CSRRF_DOUBLE(solve);

inline rocblas_status rocsolver_create_rfinfo(rocsolver_rfinfo* info, rocblas_handle handle) {
  if (doubles::has_faults()) return rocblas_status_not_implemented;  // as without rocSPARSE
  if (const auto status = doubles::outcome_of("csrrf info")) return status;
  *info = new doubles::csrrf::Info{handle->stream};
  doubles::count_live_objects(1);
  return rocblas_status_success;
}

inline rocblas_status rocsolver_destroy_rfinfo(rocsolver_rfinfo info) {
  delete info;
  doubles::count_live_objects(-1);
  return rocblas_status_success;
}

inline rocblas_status rocsolver_set_rfinfo_mode(rocsolver_rfinfo info, rocsolver_rfinfo_mode mode) {
  info->is_cholesky = mode == rocsolver_rfinfo_mode_cholesky;
  return doubles::outcome_of("csrrf mode");
}
