// The constants that Python shares with the kernels: the tolerances, and each enum as an `IntEnum`.
#include "core/analysis/lines.h"
#include "core/checks/tolerances.h"
#include "core/copy.h"
#include "core/sparse_product.h"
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

template <class T>
nb::dict tolerances() {
  nb::dict named;
  named["target_error"] = kTargetError<T>;
  named["worst_error"] = kWorstError<T>;
  named["normwise_tolerance"] = kNormwiseTolerance<T>;
  named["componentwise_tolerance"] = kComponentwiseTolerance<T>;
  named["max_refinements"] = kMaxRefinements;
  named["singular_from"] = kSingularFrom<T>;
  named["clear_below"] = kClearBelow<T>;
  named["asymmetry_tolerance"] = kAsymmetryTolerance<T>;
  named["hermitian_part_tolerance"] = kHermitianPartTolerance<T>;
  named["factor_tolerance"] = kFactorTolerance<T>;
  named["default_residual"] = kDefaultResidual<T>;
  named["worst_residual"] = kWorstResidual;
  named["clear_of_noise"] = kClearOfNoise;
  named["loose_bound"] = kLooseBound;
  named["warm_start_gain"] = kWarmStartGain;
  named["widest_spread"] = kWidestSpread;
  named["wrong_sign_share"] = kWrongSignShare;
  named["search_depth"] = kSearchDepth<T>;
  named["gain_margin"] = kGainMargin;
  named["pivot_margin"] = kPivotMargin;
  named["range_margin"] = kRangeMargin<T>;
  named["negligible_row"] = kNegligibleRow<T>;
  named["least_gain"] = kLeastGain<T>;
  named["least_restarted_gain"] = kLeastRestartedGain<T>;
  named["rank_tolerance"] = kRankTolerance<T>;
  named["rank_probe_residual"] = kRankProbeResidual;
  return named;
}

}  // namespace

void bind_constants(nb::module_& module) {
  module.def("tolerances",
             [](int bits) { return bits == 32 ? tolerances<float>() : tolerances<double>(); });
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
  bind<ProductPart>(module, "ProductPart",
                    {{"LEFT", ProductPart::kLeft},
                     {"RIGHT", ProductPart::kRight},
                     {"RESULT", ProductPart::kResult}});
  module.attr("LINES_TAG") = kLinesTag;
  bind<Marked>(module, "Marked",
               {{"NOTHING", kNothing}, {"DESTINATIONS", kDestinations}, {"ALL_OF_B", kAllOfB}});
}

}  // namespace jax_sla
