#include "core/thread_block/analyse.h"
#include "core/thread_block/schedule.h"
#include "cpu/bindings.h"

namespace jax_sla {
namespace {

nb::tuple to_python(FlatThreadBlockPlan plan) {
  return nb::make_tuple(to_numpy(std::move(plan.words)), to_numpy(std::move(plan.outline)));
}

}  // namespace

void bind_block_plans(nb::module_& module) {
  module.def("krylov_block_plan", [](IndexArray plan) {
    return to_python(unlocked([&] { return krylov_block_plan(RowPlan(view(plan))); }));
  });
  module.def("direct_block_plan",
             [](IndexArray plan, IndexArray row, IndexArray column, int factorer) {
               return to_python(unlocked([&] {
                 return direct_block_plan(Plan(view(plan)), view(row), view(column),
                                          static_cast<FactorTables>(factorer));
               }));
             });
  // `attributes` are those of the handler.
  module.def("block_workspace", [](IndexArray words, IndexArray outline, int dtype, int64_t members,
                                   int64_t columns, nb::dict attributes) {
    const auto number = [&](const char* name) { return nb::cast<int64_t>(attributes[name]); };
    ThreadBlockJob job{{view(words), view(outline)}, static_cast<DType>(dtype), {}};
    job.layout.members = members, job.layout.columns = columns;
    const bool solves = attributes.contains("transpose");
    job.transpose = solves && nb::cast<bool>(attributes["transpose"]);
    if (attributes.contains("structure")) {
      job.structure = static_cast<Structure>(number("structure"));
      return std::max(direct_workspace(job), solves ? pivoting_workspace(job) : 0);
    }
    job.options.recurrence = static_cast<Recurrence>(number("recurrence"));
    job.options.preconditioner = {static_cast<PreconditionerKind>(number("preconditioner")),
                                  number("block_size")};
    job.options.restart = number("restart");
    job.options.checks_symmetry = nb::cast<bool>(attributes["checks_symmetry"]);
    return krylov_workspace(job);
  });
}

}  // namespace jax_sla
