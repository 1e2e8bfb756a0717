// The memory that a sparse solve needs, and the tables of a GPU's thread blocks. Python can ask for
// these without a GPU.
#include <thread>

#include "core/thread_block/analyse.h"
#include "core/thread_block/schedule.h"
#include "cpu/bindings.h"
#include "cpu/direct/job.h"
#include "cpu/krylov/job.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

nb::tuple to_python(FlatThreadBlockPlan plan) {
  return nb::make_tuple(to_numpy(std::move(plan.words)), to_numpy(std::move(plan.outline)));
}

// `attributes` are always those of the solve's handler.
template <class T = int64_t>
T read(const nb::dict& attributes, const char* name) {
  return static_cast<T>(nb::cast<int64_t>(attributes[name]));
}

// Those options on which a workspace depends.
KrylovOptions krylov_options(const nb::dict& attributes) {
  return {.recurrence = read<Recurrence>(attributes, "recurrence"),
          .preconditioner = {read<PreconditionerKind>(attributes, "preconditioner"),
                             read(attributes, "block_size")},
          .restart = read(attributes, "restart"),
          .checks_symmetry = nb::cast<bool>(attributes["checks_symmetry"])};
}

int64_t gpu_workspace(IndexArray words, IndexArray outline, DType dtype, int64_t members,
                      int64_t columns, nb::dict attributes) {
  ThreadBlockJob job{{view(words), view(outline)}, dtype, {}};
  job.layout.members = members, job.layout.columns = columns;
  const bool solves = attributes.contains("transpose");
  job.transpose = solves && nb::cast<bool>(attributes["transpose"]);
  if (attributes.contains("structure")) {
    job.structure = read<Structure>(attributes, "structure");
    return std::max(direct_workspace(job), solves ? pivoting_workspace(job) : 0);
  }
  job.options = krylov_options(attributes);
  return krylov_workspace(job);
}

// For one right-hand side in each member, with a thread for each core, as XLA has.
double cpu_workspace(IndexArray plan, DType dtype, int64_t members, nb::dict attributes) {
  const int64_t batch[] = {members};
  const Threads threads(std::max<int>(std::thread::hardware_concurrency(), 1), nullptr);
  const auto bytes_for = [&](auto job) {
    job.b = batch;  // a schedule only asks whether there is one
    return choose_schedule(job, threads, workspace_limit()).schedule.bytes;
  };
  const BatchLayout layout(batch, batch, 0);
  if (attributes.contains("structure")) {
    const auto structure = read<Structure>(attributes, "structure");
    return bytes_for(DirectJob{Plan(view(plan)), structure, dtype, layout, nullptr});
  }
  return bytes_for(
      KrylovJob{RowPlan(view(plan)), krylov_options(attributes), dtype, layout, nullptr});
}

}  // namespace

void bind_workspaces(nb::module_& module) {
  module.def("krylov_thread_block_plan", [](IndexArray plan) {
    return to_python(unlocked([&] { return krylov_thread_block_plan(RowPlan(view(plan))); }));
  });
  module.def("direct_thread_block_plan",
             [](IndexArray plan, IndexArray row, IndexArray column, FactorTables tables) {
               return to_python(unlocked([&] {
                 return direct_thread_block_plan(Plan(view(plan)), view(row), view(column), tables);
               }));
             });
  module.def("gpu_workspace", &gpu_workspace);
  module.def("cpu_workspace", &cpu_workspace);
}

}  // namespace jax_sla
