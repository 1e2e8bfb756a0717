// Compiles only if `cudss_api.h` agrees with the cudss.h on the include path.
#include <cudss.h>

#include <type_traits>

#include "gpu/sparse/cudss_api.h"

using namespace jax_sla::gpu::cudss;

template <class A, class B>
constexpr bool kPassAlike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;

template <class A, class B>
constexpr bool kCallAlike = false;
template <class R, class... A, class S, class... B>
  requires(sizeof...(A) == sizeof...(B))
constexpr bool kCallAlike<R (*)(A...), S (*)(B...)> = (kPassAlike<R, S> && ... && kPassAlike<A, B>);

#define CHECK_FUNCTION(name) static_assert(kCallAlike<decltype(Api::name), decltype(&cudss##name)>);
JAX_SLA_CUDSS_FUNCTIONS(CHECK_FUNCTION)

static_assert(kMajorVersion == MAJOR_VERSION && kMinorVersion == MINOR_VERSION);
static_assert(kFloat32 == CUDA_R_32F && kFloat64 == CUDA_R_64F && kInt32 == CUDA_R_32I);
static_assert(kComplex64 == CUDA_C_32F && kComplex128 == CUDA_C_64F);
static_assert(kGeneral == CUDSS_MTYPE_GENERAL && kSymmetric == CUDSS_MTYPE_SYMMETRIC);
static_assert(kHermitian == CUDSS_MTYPE_HERMITIAN && kSpd == CUDSS_MTYPE_SPD &&
              kHpd == CUDSS_MTYPE_HPD);
static_assert(kFullView == CUDSS_MVIEW_FULL && kLowerView == CUDSS_MVIEW_LOWER);
static_assert(kBaseZero == CUDSS_BASE_ZERO && kColumnMajor == CUDSS_LAYOUT_COL_MAJOR);
static_assert(kAnalysis == CUDSS_PHASE_ANALYSIS && kFactorisation == CUDSS_PHASE_FACTORIZATION);
static_assert(kSolve == CUDSS_PHASE_SOLVE && kInfo == CUDSS_DATA_INFO);
static_assert(kAllocFailed == CUDSS_STATUS_ALLOC_FAILED);
static_assert(CUDSS_STATUS_NOT_INITIALIZED == 1 && CUDSS_STATUS_INTERNAL_ERROR == 6);
static_assert(kBatchSize == CUDSS_CONFIG_UBATCH_SIZE && kMatching == CUDSS_CONFIG_MATCHING_ALG);
static_assert(kNoMatching == CUDSS_MATCHING_ALG_NONE && kSolveMode == CUDSS_CONFIG_SOLVE_MODE);
static_assert(kNormal == CUDSS_SOLVE_MODE_NORMAL && kTransposed == CUDSS_SOLVE_MODE_TRANSPOSE);
