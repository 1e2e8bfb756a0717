#include "calls/options.h"
#include "core/analysis/analyse.h"
#include "core/analysis/lists.h"
#include "cpu/direct/run.h"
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

std::vector<int32_t> dense_plan_of(const ffi::Dictionary& attributes) {
  return dense_plan(ranged<int32_t>(attributes, "rows", 0, INT32_MAX));
}

StoredFactors factors_for(const DirectJob& job, const Input& numbers, const Input& tags,
                          const Input& values) {
  return factors_of(numbers, tags, values, factor_size(job.plan, job.structure));
}

void factor_on(std::span<const int32_t> plan, Structure structure, const Input& values,
               const Input& numbers, const Input& tags, const Threads& threads) {
  DirectJob job = direct_job(plan, structure, unshared_layout(values), values);
  job.factor_to_store = factors_for(job, numbers, tags, values);
  run_direct(job, threads, workspace_limit());
}

// The optional operands are the numbers and the tags of stored factors.
void solve_on(std::span<const int32_t> plan, Structure structure, const SolveCall& call,
              const ffi::RemainingArgs& stored, const Threads& threads) {
  DirectJob job = direct_job(plan, structure, call.layout(), call.values);
  if (!stored.empty()) {
    job.stored_factor = factors_for(job, required(stored.get<Input>(0)),
                                    required(stored.get<Input>(1)), call.values);
  }
  call.fill(job, job.plan.size(), job.plan.size());
  run_direct(job, threads, workspace_limit());
}

ffi::Error factor(ffi::ThreadPool pool, Input values, Table plan, Output numbers, Output tags,
                  ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    factor_on(words_of(plan), structure_of(attributes), values, *numbers, *tags, threads);
  });
}

ffi::Error solve(ffi::ThreadPool pool, Input b, Table plan, Input values, ffi::RemainingArgs stored,
                 ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    solve_on(words_of(plan), structure_of(attributes), {b, values, results, attributes}, stored,
             threads);
  });
}

// The results are the fields of `Determinants`, of which the gradient is optional.
ffi::Error determinant(ffi::ThreadPool pool, Input values, Input numbers, Input tags, Table plan,
                       ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    DirectJob job =
        direct_job(words_of(plan), structure_of(attributes), unshared_layout(values), values);
    if (job.plan.is_dense()) throw std::invalid_argument("the analysis must be a sparse one");
    job.stored_factor = factors_for(job, numbers, tags, values);
    const ffi::DataType dtype = values.element_type();
    const auto result = [&](size_t k, int64_t length, ffi::DataType type) {
      return checked("a result", *required(results.get<Input>(k)), values, length, type);
    };
    job.determinants = {result(0, 1, dtype),
                        result(1, 1, ffi::ToReal(dtype)),
                        static_cast<Status*>(result(2, 1, ffi::S32)),
                        static_cast<bool*>(result(3, 1, ffi::PRED)),
                        result(4, 1, ffi::ToReal(dtype)),
                        results.size() > 5 ? result(5, job.plan.value_count(), dtype) : nullptr,
                        is_odd(job.plan.row_position) != is_odd(job.plan.column_position)};
    run_direct(job, threads, workspace_limit());
  });
}

ffi::Error dense_factor(ffi::ThreadPool pool, Input a, Output numbers, Output tags,
                        ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    factor_on(dense_plan_of(attributes), Structure::kGeneral, a, *numbers, *tags, threads);
  });
}

ffi::Error dense_solve(ffi::ThreadPool pool, Input b, Input a, ffi::RemainingArgs stored,
                       ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    solve_on(dense_plan_of(attributes), Structure::kGeneral, {b, a, results, attributes}, stored,
             threads);
  });
}

// Traced indices are known only now. The thresholds are those of `_direct/tuning.py`.
std::vector<int32_t> plan_at_run_time(const PatternRun& run, int32_t n, bool symmetric,
                                      const ffi::Dictionary& attributes) {
  const auto from = [&](const char* name) { return required(attributes.get<double>(name)); };
  const auto most = static_cast<int64_t>(run.memory / sizeof(float));
  PivotOrder pivots = analyse(run.row, run.column, n, symmetric);
  const double entries = pivots.tree.entries(), work = pivots.tree.multiply_adds();
  if (entries >= from("dense_entries")) return scattered_plan(run.row, run.column, n, most);
  const bool is_blocked =
      work >= std::max(from("blas_work"), from("blas_work_per_entry") * entries);
  return sparse_plan(run.row, run.column, std::move(pivots), is_blocked, most);
}

ffi::Error analyse_and_solve(ffi::ThreadPool pool, Input b, Input values, Input indices,
                             ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const SolveCall call{b, values, results, attributes};
    const TracedJob traced = traced_job(call, indices);
    if (traced.rows != traced.columns) throw std::invalid_argument("the matrix must be square");
    const bool symmetric = structure_of(attributes) != Structure::kGeneral;
    for_each_pattern(traced, threads, workspace_limit(), [&](const PatternRun& run) {
      const auto words = plan_at_run_time(run, traced.rows, symmetric, attributes);
      DirectJob job = direct_job(words, structure_of(attributes), run.layout, values);
      copy_request(traced, job);
      run_direct(job, threads, run.memory);
    });
  });
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kFactor, factor,
    with_pool().Arg<Input>().Arg<Table>().Ret<Input>().Ret<Input>().Attrs());
XLA_FFI_DEFINE_HANDLER(kSolve, solve,
    with_pool().Arg<Input>().Arg<Table>().Arg<Input>().RemainingArgs().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kAnalyseAndSolve, analyse_and_solve,
    with_pool().Arg<Input>().Arg<Input>().Arg<Input>().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kDeterminant, determinant,
    with_pool().Arg<Input>().Arg<Input>().Arg<Input>().Arg<Table>().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kDenseFactor, dense_factor,
    with_pool().Arg<Input>().Ret<Input>().Ret<Input>().Attrs());
XLA_FFI_DEFINE_HANDLER(kDenseSolve, dense_solve,
    with_pool().Arg<Input>().Arg<Input>().RemainingArgs().RemainingRets().Attrs());
// clang-format on

}  // namespace

std::vector<NamedHandler> direct_handlers() {
  return {{"jax_sla_direct_factor", kFactor},
          {"jax_sla_direct_solve", kSolve},
          {"jax_sla_direct_traced_solve", kAnalyseAndSolve},
          {"jax_sla_direct_determinant", kDeterminant},
          {"jax_sla_dense_factor", kDenseFactor},
          {"jax_sla_dense_solve", kDenseSolve}};
}

}  // namespace jax_sla
