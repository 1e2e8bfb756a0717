// The CPU's handlers for sparse and dense direct solves, and for what is read from a sparse factor.
#include "calls/options.h"
#include "core/analysis/analyse.h"
#include "core/analysis/lists.h"
#include "cpu/direct/job.h"
#include "cpu/direct/kept/inspection.h"
#include "cpu/direct/kept/triangle.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"
#include "cpu/handlers/traced_call.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

DirectJob direct_job(std::span<const int32_t> words, Structure structure, const BatchLayout& layout,
                     const Input& values) {
  const Plan plan(words);
  return {plan, structure, dtype_of(values), layout,
          checked("values", values, values, plan.value_count())};
}

StoredFactors factors_for(const DirectJob& job, const Input& numbers, const Input& tags,
                          const Input& values) {
  return factors_of(numbers, tags, values, stored_size(job.plan, job.structure));
}

void factor_on(std::span<const int32_t> plan, Structure structure, const Call& call,
               const Threads& threads) {
  const Input values = call.operand(0);
  DirectJob job = direct_job(plan, structure, unshared_layout(values), values);
  job.factor_to_store = factors_for(job, call.result(0), call.result(1), values);
  run_direct(job, threads, workspace_limit());
}

// The values are operand k. The numbers and the tags of stored factors may follow them.
// With `by_columns`, b and x have the shape [..., k, n], but are laid out as [..., n, k].
void solve_on(std::span<const int32_t> plan, Structure structure, const Call& call, size_t k,
              const Threads& threads, std::optional<Triangle> triangle = {}) {
  const Input values = call.operand(k);
  DirectJob job = direct_job(plan, structure, call.layout(call.operand(0), values), values);
  if (call.operands.size() > k + 1) {
    job.stored_factor = factors_for(job, call.operand(k + 1), call.operand(k + 2), values);
  }
  read_solve(call, values, job.plan.size(), job.plan.size(), job);
  const BatchLayout::Shape batch = batch_of(call.operand(0));
  if (call.flag("by_columns") && !batch.empty()) job.side_by_side = batch.back();
  job.triangle = triangle;
  run_direct(job, threads, workspace_limit());
}

// values, plan -> numbers, tags
void factor(const Call& call, const Threads& threads) {
  factor_on(call.table(1), structure_of(call), call, threads);
}

// b, plan, values, and perhaps a factor -> x, report
void solve(const Call& call, const Threads& threads) {
  solve_on(call.table(1), structure_of(call), call, 2, threads);
}

// The dense ones have the same operands without the plan.
void dense_factor(const Call& call, const Threads& threads) {
  factor_on(dense_plan(call.ranged<int32_t>("rows")), Structure::kGeneral, call, threads);
}

void dense_solve_on(std::optional<Triangle> triangle, const Call& call, const Threads& threads) {
  solve_on(dense_plan(call.ranged<int32_t>("rows")), Structure::kGeneral, call, 1, threads,
           triangle);
}

void dense_solve(const Call& call, const Threads& threads) { dense_solve_on({}, call, threads); }

void dense_solve_triangular(const Call& call, const Threads& threads) {
  dense_solve_on(call.flag("lower") ? Triangle::kLower : Triangle::kUpper, call, threads);
}

// For the operands values, numbers, tags and plan.
DirectJob job_on_stored_factors(const Call& call) {
  const Input values = call.operand(0);
  DirectJob job = direct_job(call.table(3), structure_of(call), unshared_layout(values), values);
  if (job.plan.is_dense()) throw std::invalid_argument("the analysis must be a sparse one");
  job.stored_factor = factors_for(job, call.operand(1), call.operand(2), values);
  return job;
}

// -> the fields of `Determinants`, of which the gradient is optional
void determinant(const Call& call, const Threads& threads) {
  const Input values = call.operand(0);
  DirectJob job = job_on_stored_factors(call);
  const ffi::DataType dtype = values.element_type();
  job.determinants = {
      call.result(0, values, 1, dtype),
      call.result(1, values, 1, ffi::ToReal(dtype)),
      static_cast<Status*>(call.result(2, values, 1, ffi::S32)),
      static_cast<bool*>(call.result(3, values, 1, ffi::PRED)),
      call.result(4, values, 1, ffi::ToReal(dtype)),
      call.results.size() > 5 ? call.result(5, values, job.plan.value_count(), dtype) : nullptr,
      is_odd(job.plan.row_position) != is_odd(job.plan.column_position)};
  run_direct(job, threads, workspace_limit());
}

// -> the number of negative eigenvalues or the Cholesky triangle, and the error
template <bool kWantsTriangle>
void inspection(const Call& call, const Threads& threads) {
  const Input values = call.operand(0);
  const DirectJob job = job_on_stored_factors(call);
  if (job.structure < (kWantsTriangle ? Structure::kPositiveDefinite : Structure::kSymmetric)) {
    throw std::invalid_argument("the factor is of the wrong kind");
  }
  Inspection out{.error = call.result(1, values, 1, ffi::ToReal(values.element_type()))};
  if (kWantsTriangle) {
    out.triangle = call.result(0, values, CholeskyTriangle(job.plan).size(), values.element_type());
  } else {
    out.negative = static_cast<int32_t*>(call.result(0, values, 1, ffi::S32));
  }
  inspect(job, out, threads, workspace_limit());
}

// b, plan, a Cholesky triangle -> x. They are vectors, or for the derivative triangles.
template <bool kIsDerivative>
void on_triangle(const Call& call, const Threads& threads) {
  const Input b = call.operand(0), g = call.operand(2);
  const Plan plan(call.table(1));
  const CholeskyTriangle triangle(plan);
  const int64_t length = kIsDerivative ? triangle.size() : plan.size();
  const auto run = kIsDerivative ? &CholeskyTriangle::differentiate : &CholeskyTriangle::substitute;
  (triangle.*run)(dtype_of(b), call.layout(b, g),
                  checked("the triangle", g, g, triangle.size(), b.element_type()),
                  checked("b", b, b, length), checked("x", call.result(0), b, length),
                  call.flag("transpose"), threads);
}

// Traced indices are known only now. The thresholds are those of `_direct/tuning.py`.
std::vector<int32_t> plan_at_run_time(const PatternRun& run, int32_t n, bool symmetric,
                                      const Call& call) {
  const auto from = [&](const char* name) { return call.attribute<double>(name); };
  const auto most = static_cast<int64_t>(run.memory / sizeof(float));
  PivotOrder pivots =
      analyse(run.row, run.column, n, symmetric ? Freedom::kSymmetric : Freedom::kBlockTriangular);
  const double entries = pivots.tree.entries(), work = pivots.tree.multiply_adds();
  if (entries >= from("dense_entries")) return scattered_plan(run.row, run.column, n, most);
  const bool is_blocked =
      pivots.lower_bandwidth == 0 &&
      work >= std::max(from("blas_work"), from("blas_work_per_entry") * entries);
  return sparse_plan(run.row, run.column, std::move(pivots), is_blocked, most);
}

// b, values, indices -> x, report
void traced_solve(const Call& call, const Threads& threads) {
  const Input values = call.operand(1);
  const TracedJob traced = traced_job(call, values, call.operand(2));
  if (traced.rows != traced.columns) throw std::invalid_argument("the matrix must be square");
  const bool symmetric = structure_of(call) != Structure::kGeneral;
  for_each_pattern(traced, threads, workspace_limit(), [&](const PatternRun& run) {
    const auto words = plan_at_run_time(run, traced.rows, symmetric, call);
    DirectJob job = direct_job(words, structure_of(call), run.layout, values);
    copy_request(traced, job);
    run_direct(job, threads, run.memory);
  });
}

}  // namespace

std::vector<NamedHandler> direct_handlers() {
  return {{"jax_sla_direct_factor", handler<factor>},
          {"jax_sla_direct_solve", handler<solve>},
          {"jax_sla_direct_traced_solve", handler<traced_solve>},
          {"jax_sla_direct_determinant", handler<determinant>},
          {"jax_sla_direct_inertia", handler<inspection<false>>},
          {"jax_sla_direct_triangle", handler<inspection<true>>},
          {"jax_sla_triangle_solve", handler<on_triangle<false>>},
          {"jax_sla_triangle_derivative", handler<on_triangle<true>>},
          {"jax_sla_dense_factor", handler<dense_factor>},
          {"jax_sla_dense_solve", handler<dense_solve>},
          {"jax_sla_dense_solve_triangular", handler<dense_solve_triangular>}};
}

}  // namespace jax_sla
