// The enums that Python passes to the kernels, or reads from them. Each becomes an `IntEnum`.
#include "core/copy.h"
#include "core/thread_block/analyse.h"
#include "core/thread_block/job.h"
#include "cpu/bindings.h"

namespace jax_sla {
namespace {

using enum Status;
using enum DType;
using enum FailureFill;
using enum Structure;
using enum FactorLayout;
using enum FactorTables;
using enum Recurrence;
using enum PreconditionerKind;
using enum Marked;

template <class Enum>
void bind(nb::module_& module, const char* name,
          std::initializer_list<std::pair<const char*, Enum>> members) {
  nb::enum_<Enum> bound(module, name, nb::is_arithmetic());
  for (const auto& [member, value] : members) bound.value(member, value);
}

}  // namespace

void bind_enums(nb::module_& module) {
  bind<Status>(module, "Status",
               {{"NEEDS_PIVOTING", kNeedsPivoting},
                {"SUCCESS", kSuccess},
                {"PRECISION_LIMIT", kPrecisionLimit},
                {"MAX_ITERATIONS", kMaxIterations},
                {"BREAKDOWN", kBreakdown},
                {"SINGULAR", kSingular},
                {"NOT_POSITIVE_DEFINITE", kNotPositiveDefinite},
                {"NOT_SYMMETRIC", kNotSymmetric},
                {"NON_FINITE", kNonFinite},
                {"INVALID_INDEX", kInvalidIndex},
                {"ILL_CONDITIONED", kIllConditioned}});
  bind<DType>(module, "DType",
              {{"FLOAT32", kFloat32},
               {"FLOAT64", kFloat64},
               {"COMPLEX64", kComplex64},
               {"COMPLEX128", kComplex128}});
  bind<FailureFill>(
      module, "FailureFill",
      {{"NAN", kNan}, {"LAST_ITERATE", kLastIterate}, {"NAN_UNLESS_ZERO", kNanUnlessZero}});
  bind<Structure>(module, "Structure",
                  {{"GENERAL", kGeneral},
                   {"SYMMETRIC", kSymmetric},
                   {"HERMITIAN", kHermitian},
                   {"POSITIVE_DEFINITE", kPositiveDefinite}});
  bind<FactorLayout>(module, "FactorLayout",
                     {{"EMPTY", kEmpty},
                      {"SUPERNODAL", kSupernodal},
                      {"BLOCKED", kBlocked},
                      {"DENSE", kDense},
                      {"COMPOSED", kComposed}});
  bind<FactorTables>(module, "FactorTables",
                     {{"LEVELS", kLevels},
                      {"OWN_ANALYSIS", kOwnAnalysis},
                      {"FILLED_PATTERN", kFilledPattern},
                      {"FILLED_TRIANGLE", kFilledTriangle}});
  bind<Recurrence>(module, "Recurrence",
                   {{"CG", kCg},
                    {"BICGSTAB", kBicgstab},
                    {"GMRES", kGmres},
                    {"MINRES", kMinres},
                    {"LSQR", kLsqr},
                    {"LSMR", kLsmr}});
  bind<PreconditionerKind>(module, "PreconditionerKind",
                           {{"IDENTITY", kIdentity},
                            {"JACOBI", kJacobi},
                            {"ABSOLUTE_JACOBI", kAbsoluteJacobi},
                            {"BLOCK_JACOBI", kBlockJacobi},
                            {"INCOMPLETE_LU", kIncompleteLu},
                            {"INCOMPLETE_CHOLESKY", kIncompleteCholesky},
                            {"UNIT_NORMS", kUnitNorms},
                            {"MULTIGRID", kMultigrid}});
  bind<Marked>(module, "Marked",
               {{"NOTHING", kNothing}, {"DESTINATIONS", kDestinations}, {"ALL_OF_B", kAllOfB}});
}

}  // namespace jax_sla
