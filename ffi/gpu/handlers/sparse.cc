// The operands are those of the CPU's handlers, with a `ThreadBlockPlan` as the table. Our own
// kernels get their workspace as a last result, so that they allocate nothing and can be captured
// in a graph.
#include "calls/options.h"
#include "calls/solve_call.h"
#include "gpu/handlers/call.h"
#include "gpu/sparse/kernels.h"
#include "gpu/sparse/library_solve.h"

namespace jax_sla::gpu {
namespace {

// Neighbouring axes become one.
Strides strides_of(std::span<const BatchLayout::Axis> axes, int64_t BatchLayout::Axis::* stride) {
  Strides made;
  int count = 0;
  for (const BatchLayout::Axis& axis : axes) {
    if (count > 0 && made.axes[count - 1].extent * made.axes[count - 1].stride == axis.*stride) {
      made.axes[count - 1].extent *= axis.extent;
    } else if (count < Strides::kMostAxes) {
      made.axes[count++] = {axis.extent, axis.*stride};
    } else {
      throw std::invalid_argument(
          "shared and unshared batch axes alternate too often; reorder them");
    }
  }
  return made;
}

ThreadBlockJob job_of(const Call& call, const BatchLayout& layout, size_t table,
                      const Input& values) {
  using Axis = BatchLayout::Axis;
  const auto outline = call.attribute<ffi::Span<const int32_t>>("outline");
  ThreadBlockJob job{
      {call.table(table), {outline.begin(), outline.size()}},
      dtype_of(values),
      {layout.members(), layout.columns(), strides_of(layout.member_axes(), &Axis::matrix_stride),
       strides_of(layout.member_axes(), &Axis::vector_stride),
       strides_of(layout.column_axes(), &Axis::vector_stride)}};
  job.values = checked("values", values, values, job.plan.value_count());
  return job;
}

// values, table -> state
ThreadBlockJob preparation(const Call& call) {
  return job_of(call, unshared_layout(call.operand(0)), 1, call.operand(0));
}

// b, ..., table, values, and perhaps a stored state -> x, report
ThreadBlockJob solve(const Call& call, size_t table) {
  const Input values = call.operand(table + 1);
  ThreadBlockJob job = job_of(call, call.layout(call.operand(0), values), table, values);
  read_solve(call, values, call.ranged("rows"), call.ranged("columns"), job);
  const bool is_square = job.plan.transposed.start.empty();
  if (call.ranged("rows") != job.plan.size() ||
      call.ranged("columns") != job.plan.rows(!is_square).size()) {
    throw std::invalid_argument("the analysis is that of another shape");
  }
  return job;
}

std::span<char> workspace_of(const Call& call) {
  const Input last = call.result(call.results.size() - 1);
  return {static_cast<char*>(last.untyped_data()), last.size_bytes()};
}

void run_krylov(const DeviceCall& call, ThreadBlockJob job) {
  job.options = krylov_options_of(call);
  check_suitable(job.options, job.plan);
  if (job.options.preconditioner.is_incomplete_factor() ||
      job.options.preconditioner.is_multigrid()) {
    throw std::invalid_argument("the GPU's kernel does not have this preconditioner");
  }
  const int64_t size = job.options.preconditioner.state_size(job.plan);
  if (!job.solves()) {
    job.to_store = checked("the set-up", call.result(0), call.operand(0), size);
  } else if (call.operands.size() > 4) {
    job.stored = checked("the set-up", call.operand(4), call.operand(3), size);
  }
  if (job.solves() && call.flag("has_guess")) {
    job.first_guess =
        checked("x0", call.operand(1), call.operand(0), job.plan.rows(!job.transpose).size());
  }
  if (job.layout.systems() == 0) return;
  const std::span<char> workspace = workspace_of(call);
  launch_krylov(call.device.stream(), job,
                krylov_schedule(job, device_limits(), std::ssize(workspace)), workspace.data());
}

// The two kernels use the workspace in turn.
void run_direct(const DeviceCall& call, ThreadBlockJob job) {
  job.structure = structure_of(call);
  if (!job.solves()) {
    job.factors = factors_of(call.result(0), call.result(1), call.operand(0),
                             job.factor_size() + StoredFactors::kEstimates);
  } else if (call.operands.size() > 3) {
    job.factors = factors_of(call.operand(3), call.operand(4), call.operand(2),
                             job.factor_size() + StoredFactors::kEstimates);
  }
  if (job.layout.systems() == 0) return;
  const std::span<char> workspace = workspace_of(call);
  const DeviceLimits limits = device_limits();
  const Stream stream = call.device.stream();
  launch_direct(stream, job, direct_schedule(job, limits, std::ssize(workspace)), workspace.data());
  if (!job.solves()) return;
  launch_pivoting(stream, job, pivoting_schedule(job, limits, std::ssize(workspace)),
                  workspace.data());
}

constexpr auto kLibrarySolve = []<class>(DeviceCall& call) {
  ThreadBlockJob job = solve(call, 1);
  job.structure = structure_of(call);
  if (job.layout.systems() == 0) return;
  solve_by_library(call.device, job, call.attribute<uint64_t>("pattern"),
                   call.ranged("factor_size"));
};

}  // namespace

std::vector<NamedHandler> sparse_handlers() {
  return {
      capturable("krylov_set_up", [](const auto& call) { run_krylov(call, preparation(call)); }),
      capturable("krylov_solve", [](const auto& call) { run_krylov(call, solve(call, 2)); }),
      capturable("direct_factor", [](const auto& call) { run_direct(call, preparation(call)); }),
      capturable("direct_solve", [](const auto& call) { run_direct(call, solve(call, 1)); }),
      handler("library_solve", kLibrarySolve),
  };
}

}  // namespace jax_sla::gpu
