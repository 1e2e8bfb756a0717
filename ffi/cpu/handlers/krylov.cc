// The CPU's handlers for the Krylov methods.
#include "calls/options.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"
#include "cpu/handlers/traced_call.h"
#include "cpu/krylov/run.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

KrylovJob krylov_job(std::span<const int32_t> words, const BatchLayout& layout, const Input& values,
                     const ffi::Dictionary& attributes) {
  const RowPlan plan(words);
  return {plan, krylov_options_of(attributes), dtype_of(values), layout,
          checked("values", values, values, plan.value_count())};
}

void* checked_state(const KrylovJob& job, const Input& state, const Input& values) {
  return checked("the set-up", state, values, job.options.preconditioner.state_size(job.plan));
}

// Without a first guess, b is passed in its place.
const void* checked_guess(const KrylovJob& job, const Input& guess, const SolveCall& call) {
  if (!flag(call.attributes, "has_guess")) return nullptr;
  return checked("x0", guess, call.b, job.columns());
}

ffi::Error set_up(ffi::ThreadPool pool, Input values, Table plan, Output state,
                  ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    KrylovJob job = krylov_job(words_of(plan), unshared_layout(values), values, attributes);
    job.state_to_store = checked_state(job, *state, values);
    run_krylov(job, threads, workspace_limit());
  });
}

// The one optional operand is a stored set-up.
ffi::Error solve(ffi::ThreadPool pool, Input b, Input guess, Table plan, Input values,
                 ffi::RemainingArgs stored, ffi::RemainingRets results,
                 ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const SolveCall call{b, values, results, attributes};
    KrylovJob job = krylov_job(words_of(plan), call.layout(), values, attributes);
    if (!stored.empty()) {
      job.stored_state = checked_state(job, required(stored.get<Input>(0)), values);
    }
    call.fill(job, job.plan.plain.size(), job.plan.transposed.size());
    job.first_guess = checked_guess(job, guess, call);
    run_krylov(job, threads, workspace_limit());
  });
}

ffi::Error analyse_and_solve(ffi::ThreadPool pool, Input b, Input guess, Input values,
                             Input indices, ffi::RemainingRets results,
                             ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const SolveCall call{b, values, results, attributes};
    const TracedJob traced = traced_job(call, indices);
    const bool symmetric = krylov_options_of(attributes).preconditioner.needs_symmetric_plan();
    for_each_pattern(traced, threads, workspace_limit(), [&](const PatternRun& run) {
      const auto words = compress_rows(run.row, run.column, traced.rows, traced.columns, symmetric);
      KrylovJob job = krylov_job(words, run.layout, values, attributes);
      copy_request(traced, job);
      job.first_guess = checked_guess(job, guess, call);
      run_krylov(job, threads, run.memory);
    });
  });
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kSetUp, set_up,
    with_pool().Arg<Input>().Arg<Table>().Ret<Input>().Attrs());
XLA_FFI_DEFINE_HANDLER(kSolve, solve,
    with_pool().Arg<Input>().Arg<Input>().Arg<Table>().Arg<Input>().RemainingArgs()
        .RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kAnalyseAndSolve, analyse_and_solve,
    with_pool().Arg<Input>().Arg<Input>().Arg<Input>().Arg<Input>().RemainingRets().Attrs());
// clang-format on

}  // namespace

std::vector<NamedHandler> krylov_handlers() {
  return {{"jax_sla_krylov_set_up", kSetUp},
          {"jax_sla_krylov_solve", kSolve},
          {"jax_sla_krylov_traced_solve", kAnalyseAndSolve}};
}

}  // namespace jax_sla
