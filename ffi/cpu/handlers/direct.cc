#include "core/analysis/analyse.h"
#include "cpu/direct/run.h"
#include "cpu/handlers/buffers.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

Structure structure_of(const ffi::Dictionary& attributes) {
  return ranged(attributes, "structure", Structure::kGeneral, Structure::kPositiveDefinite);
}

DirectJob direct_job(std::span<const int32_t> words, const BatchLayout& layout, const Input& values,
                     const ffi::Dictionary& attributes) {
  const Plan plan(words);
  return {plan, structure_of(attributes), dtype_of(values), layout,
          checked("values", values, values, plan.value_count())};
}

void* checked_factor(const DirectJob& job, const Input& factor, const Input& values) {
  return checked("the factor", factor, values, stored_factor_size(job.plan, job.structure));
}

ffi::Error factor(ffi::ThreadPool pool, Input values, Table plan, Output stored,
                  ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    DirectJob job = direct_job(words_of(plan), unshared_layout(values), values, attributes);
    job.factor_to_store = checked_factor(job, *stored, values);
    run_direct(job, threads, workspace_limit());
  });
}

// The one optional operand is a stored factor.
ffi::Error solve(ffi::ThreadPool pool, Input b, Table plan, Input values, ffi::RemainingArgs stored,
                 ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const SolveCall call{b, values, results, attributes};
    DirectJob job = direct_job(words_of(plan), call.layout(), values, attributes);
    if (!stored.empty()) {
      job.stored_factor = checked_factor(job, required(stored.get<Input>(0)), values);
    }
    call.fill(job, job.plan.size(), job.plan.size());
    run_direct(job, threads, workspace_limit());
  });
}

ffi::Error analyse_and_solve(ffi::ThreadPool pool, Input b, Input values, Input indices,
                             ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const SolveCall call{b, values, results, attributes};
    const TracedJob traced = call.traced(indices);
    if (traced.rows != traced.columns) throw std::invalid_argument("the matrix must be square");
    const bool symmetric = structure_of(attributes) != Structure::kGeneral;
    for_each_pattern(traced, threads, workspace_limit(), [&](const PatternRun& run) {
      const auto words = analyse(run.row, run.column, traced.rows, symmetric,
                                 static_cast<int64_t>(run.memory / sizeof(float)));
      DirectJob job = direct_job(words, run.layout, values, attributes);
      copy_request(traced, job);
      run_direct(job, threads, run.memory);
    });
  });
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kFactor, factor,
    with_pool().Arg<Input>().Arg<Table>().Ret<Input>().Attrs());
XLA_FFI_DEFINE_HANDLER(kSolve, solve,
    with_pool().Arg<Input>().Arg<Table>().Arg<Input>().RemainingArgs().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kAnalyseAndSolve, analyse_and_solve,
    with_pool().Arg<Input>().Arg<Input>().Arg<Input>().RemainingRets().Attrs());
// clang-format on

}  // namespace

std::vector<NamedHandler> direct_handlers() {
  return {{"jax_sla_direct_factor", kFactor},
          {"jax_sla_direct_solve", kSolve},
          {"jax_sla_direct_traced_solve", kAnalyseAndSolve}};
}

}  // namespace jax_sla
