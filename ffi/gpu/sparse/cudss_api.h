// The part of cuDSS that we call. The library is optional and is opened at run time, so the build
// has no header for it. `tests/gpu/cudss_abi.cc` compares this with the real one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jax_sla::gpu::cudss {

// Every handle is a pointer, every enumeration an int, and every function returns a status.
struct Api {
  int (*GetProperty)(int property, int* value);
  int (*Create)(void** handle);
  int (*Destroy)(void* handle);
  int (*SetStream)(void* handle, void* stream);
  int (*ConfigCreate)(void** config);
  int (*ConfigDestroy)(void* config);
  int (*ConfigSet)(void* config, int parameter, const void* value, size_t bytes);
  int (*DataCreate)(void* handle, void** data);
  int (*DataDestroy)(void* handle, void* data);
  int (*DataSet)(void* handle, void* data, int parameter, const void* value, size_t bytes);
  int (*MatrixCreateCsr)(void** matrix, int64_t rows, int64_t columns, int64_t entries,
                         const void* start, const void* end, const void* column, const void* values,
                         int offset_type, int index_type, int dtype, int kind, int view, int base);
  int (*MatrixCreateDn)(void** matrix, int64_t rows, int64_t columns, int64_t leading,
                        const void* values, int dtype, int layout);
  int (*MatrixDestroy)(void* matrix);
  int (*Execute)(void* handle, int phase, void* config, void* data, void* matrix, void* x, void* b);
};

#define JAX_SLA_CUDSS_FUNCTIONS(each)                                                      \
  each(GetProperty) each(Create) each(Destroy) each(SetStream) each(ConfigCreate)          \
      each(ConfigDestroy) each(ConfigSet) each(DataCreate) each(DataDestroy) each(DataSet) \
          each(MatrixCreateCsr) each(MatrixCreateDn) each(MatrixDestroy) each(Execute)

inline constexpr int kMajorVersion = 0, kMinorVersion = 1;
inline constexpr int kFloat32 = 0, kFloat64 = 1, kComplex64 = 4, kComplex128 = 5, kInt32 = 10;
inline constexpr int kGeneral = 0, kSymmetric = 1, kHermitian = 2, kSpd = 3, kHpd = 4;
inline constexpr int kFullView = 0, kLowerView = 1, kBaseZero = 0, kColumnMajor = 0;
inline constexpr int kAnalysis = 3, kFactorisation = 4, kSolve = 1008;
inline constexpr int kInfo = 0, kAllocFailed = 2;
inline constexpr int kMatching = 3, kNoMatching = 0;
inline constexpr int kBatchSize = 18;
inline constexpr int kSolveMode = 4, kNormal = 0, kTransposed = 1;

}  // namespace jax_sla::gpu::cudss
