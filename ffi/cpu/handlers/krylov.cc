// The CPU's handlers for the Krylov methods.
#include "calls/options.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"
#include "cpu/handlers/traced_call.h"
#include "cpu/krylov/job.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

KrylovJob krylov_job(std::span<const int32_t> words, const BatchLayout& layout, const Input& values,
                     const Call& call) {
  const RowPlan plan(words);
  return {plan, krylov_options_of(call), dtype_of(values), layout,
          checked("values", values, values, plan.value_count())};
}

void* checked_state(const KrylovJob& job, const Input& state, const Input& values) {
  return checked("the set-up", state, values, job.options.preconditioner.state_size(job.plan));
}

// Without a first guess, b is passed in its place.
const void* checked_guess(const KrylovJob& job, const Call& call) {
  if (!call.flag("has_guess")) return nullptr;
  return checked("x0", call.operand(1), call.operand(0), job.columns());
}

// values, plan -> state
void set_up(const Call& call, const Threads& threads) {
  const Input values = call.operand(0);
  KrylovJob job = krylov_job(call.table(1), unshared_layout(values), values, call);
  job.state_to_store = checked_state(job, call.result(0), values);
  run_krylov(job, threads, workspace_limit());
}

// b, guess, plan, values, and perhaps a stored state -> x, report
void krylov_solve(const Call& call, const Threads& threads) {
  const Input values = call.operand(3);
  KrylovJob job = krylov_job(call.table(2), call.layout(call.operand(0), values), values, call);
  if (call.operands.size() > 4) job.stored_state = checked_state(job, call.operand(4), values);
  read_solve(call, values, job.plan.plain.size(), job.plan.transposed.size(), job);
  job.first_guess = checked_guess(job, call);
  run_krylov(job, threads, workspace_limit());
}

// b, guess, values, indices -> x, report
void traced_krylov_solve(const Call& call, const Threads& threads) {
  const Input values = call.operand(2);
  const TracedJob traced = traced_job(call, values, call.operand(3));
  const bool symmetric = krylov_options_of(call).preconditioner.needs_symmetric_plan();
  for_each_pattern(traced, threads, workspace_limit(), [&](const PatternRun& run) {
    const auto words = compress_rows(run.row, run.column, traced.rows, traced.columns, symmetric);
    KrylovJob job = krylov_job(words, run.layout, values, call);
    copy_request(traced, job);
    job.first_guess = checked_guess(job, call);
    run_krylov(job, threads, run.memory);
  });
}

}  // namespace

std::vector<NamedHandler> krylov_handlers() {
  return {{"jax_sla_krylov_set_up", handler<set_up>},
          {"jax_sla_krylov_solve", handler<krylov_solve>},
          {"jax_sla_krylov_traced_solve", handler<traced_krylov_solve>}};
}

}  // namespace jax_sla
