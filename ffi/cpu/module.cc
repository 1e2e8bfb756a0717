// The extension module `jax_sla._cpu`.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "core/analysis/aggregation.h"
#include "core/analysis/analyse.h"
#include "core/analysis/colouring.h"
#include "core/analysis/lists.h"
#include "core/analysis/product_pattern.h"
#include "core/direct/structure.h"
#include "core/preconditioners/kind.h"
#include "core/too_large.h"
#include "cpu/bindings.h"
#include "cpu/dense/cost.h"
#include "cpu/dense/lapack.h"
#include "cpu/direct/kept/triangle.h"
#include "cpu/failure_report.h"
#include "cpu/handlers/handlers.h"
#include "cpu/instruction_sets.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

using StatusArray = nb::ndarray<const int32_t, nb::c_contig, nb::device::cpu>;

using IndexOutput = nb::ndarray<int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void check_pattern(IndexArray row, IndexArray column, int32_t rows, int32_t columns) {
  if (rows < 0 || columns < 0 || row.size() != column.size() || !all_below(view(row), rows) ||
      !all_below(view(column), columns)) {
    throw std::invalid_argument("row and column must be equally long, and inside the shape");
  }
}

// A factor may take half of the memory, in the narrowest dtype.
int64_t most_entries() { return memory_limit() / 2 / sizeof(float); }

// Calls `dissect(start, neighbours)`, whose answer is checked: it comes from another library.
Indices order_by(const nb::callable& dissect, const Lists& graph) {
  const nb::gil_scoped_acquire locked;
  const auto lent = []<class T>(const std::vector<T>& numbers) {
    return nb::ndarray<nb::numpy, const T>(numbers.data(), {numbers.size()}, nb::none());
  };
  const auto answer = nb::cast<IndexArray>(dissect(lent(graph.start), lent(graph.items)));
  const Indices order(view(answer).begin(), view(answer).end());
  if (std::ssize(order) != graph.size() || !all_below(order, graph.size()) ||
      pick(order, inverse_order(order)) != identity_order(graph.size())) {
    throw std::runtime_error("nested dissection gave no permutation");
  }
  return order;
}

// SciPy publishes its routines as capsules, each named by its C signature.
void* find_in_scipy(const std::string& name) {
  for (const char* module : {"scipy.linalg.cython_lapack", "scipy.linalg.cython_blas"}) {
    const nb::dict routines = nb::module_::import_(module).attr("__pyx_capi__");
    if (!routines.contains(name)) continue;
    const auto routine = nb::cast<nb::capsule>(routines[name.c_str()]);
    if (std::string_view(routine.name()).find(" int *") != std::string_view::npos)
      return routine.data();
  }
  throw nb::import_error(("SciPy has no " + name + " with 32-bit integers").c_str());
}

}  // namespace
}  // namespace jax_sla

NB_MODULE(_cpu, module) {
  using namespace jax_sla;
  nb::set_leak_warnings(false);  // JAX's caches outlive the module, and hold our enums
  nb::exception<TooLarge>(module, "TooLargeError", PyExc_ValueError);
  load_lapack(find_in_scipy);
  module.attr("ffi_version") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  module.def("instruction_sets", [] {
    nb::list names;
    for (const LaneKernels* kernels : usable_kernels()) names.append(kernels->name);
    return names;
  });
  module.def("forced_dense_kernels", &forced_dense_kernels);
  module.def("memory_limit", &find_memory_limit);
  module.def("cgroup_memory_limit", &cgroup_memory_limit);
  bind_constants(module);
  nb::enum_<Freedom>(module, "Freedom")
      .value("SYMMETRIC", Freedom::kSymmetric)
      .value("ANY_PIVOTS", Freedom::kAnyPivots)
      .value("BLOCK_TRIANGULAR", Freedom::kBlockTriangular);
  nb::class_<PivotOrder>(module, "PivotOrder")
      .def_ro("ordering", &PivotOrder::ordering)
      .def_prop_ro("is_on_diagonal",
                   [](const PivotOrder& order) { return order.rows == order.tree.order; })
      .def_prop_ro("is_band", [](const PivotOrder& order) { return order.lower_bandwidth > 0; })
      .def_prop_ro("has_stages", [](const PivotOrder& order) { return !order.stages.empty(); })
      .def_prop_ro("entries", [](const PivotOrder& order) { return order.tree.entries(); })
      .def_prop_ro("work", [](const PivotOrder& order) { return order.tree.multiply_adds(); });
  module.def("analyse", [](IndexArray row, IndexArray column, int32_t n, Freedom freedom,
                           nb::callable dissect) {
    check_pattern(row, column, n, n);
    const Dissect by_library = [&](const Lists& graph) { return order_by(dissect, graph); };
    return unlocked([&] { return analyse(view(row), view(column), n, freedom, by_library); });
  });
  module.def("sparse_plan",
             [](IndexArray row, IndexArray column, const PivotOrder& order, bool is_blocked) {
               const auto n = static_cast<int32_t>(order.rows.size());
               check_pattern(row, column, n, n);
               return to_numpy(unlocked([&] {
                 return sparse_plan(view(row), view(column), order, is_blocked, most_entries());
               }));
             });
  module.def("scattered_plan", [](IndexArray row, IndexArray column, int32_t n) {
    check_pattern(row, column, n, n);
    return to_numpy(
        unlocked([&] { return scattered_plan(view(row), view(column), n, most_entries()); }));
  });
  module.def("compress_rows", [](IndexArray row, IndexArray column, int32_t rows, int32_t columns,
                                 bool symmetric) {
    check_pattern(row, column, rows, columns);
    return to_numpy(
        unlocked([&] { return compress_rows(view(row), view(column), rows, columns, symmetric); }));
  });
  module.def("sorted_lines", [](IndexArray line, IndexArray index, int32_t lines, int32_t width) {
    check_pattern(line, index, lines, width);
    return to_numpy(unlocked([&] {
      auto sorted = sort_into_lines(view(line), view(index), lines);
      const Indices repeats = count_repeats(sorted.start, sorted.index);
      Indices words = flatten_tables(kLinesTag, sorted);
      if (std::ranges::count(repeats, 0) < lines / 2) {
        words.insert(words.end(), repeats.begin(), repeats.end());
      }
      return words;
    }));
  });
  module.def("count_repeats", [](IndexArray start, IndexArray index) {
    return to_numpy(unlocked([&] { return count_repeats(view(start), view(index)); }));
  });
  module.def("aggregate", [](IndexArray start, IndexArray neighbours) {
    return to_numpy(unlocked([&] { return aggregate(view(start), view(neighbours)); }));
  });
  module.def("colour_sets", [](IndexArray start, IndexArray members, int32_t count) {
    return to_numpy(unlocked([&] { return colour_sets(view(start), view(members), count); }));
  });
  // `allocate(count)` gives the array for all rows and then all columns. Returns the row starts.
  module.def("product_pattern", [](IndexArray a_start, IndexArray a_column, IndexArray b_start,
                                   IndexArray b_column, int32_t columns, int32_t most,
                                   nb::callable allocate) {
    const ProductPattern product({view(a_start), view(a_column)}, {view(b_start), view(b_column)},
                                 columns);
    Indices start = unlocked([&] { return product.row_starts(most); });
    const auto array = nb::cast<IndexOutput>(allocate(start.back()), false);
    const std::span<int32_t> both(array.data(), array.size());
    unlocked([&] { product.list(both.first(both.size() / 2), both.last(both.size() / 2)); });
    return to_numpy(std::move(start));
  });
  module.def("state_size", [](IndexArray plan, PreconditionerKind kind, int64_t block_size) {
    return PreconditionerChoice{kind, block_size}.state_size(RowPlan(view(plan)));
  });
  module.def("stored_factor_size", [](IndexArray plan, Structure structure) {
    return stored_size(Plan(view(plan)), structure);
  });
  module.def("triangle_size", [](IndexArray words) {
    const Plan plan(view(words));
    return CholeskyTriangle(plan).size();
  });
  module.def("triangle_indices", [](IndexArray words) {
    const Plan plan(view(words));
    return to_numpy(unlocked([&] { return CholeskyTriangle(plan).indices(); }));
  });
  bind_workspaces(module);
  bind_interpreter(module);
  module.def("describe_first_failure", [](StatusArray status, std::string_view causes) {
    return describe_first_failure({status.data(), status.size()},
                                  {status.shape_ptr(), status.ndim()}, causes);
  });
  module.def("handlers", [] {
    nb::dict handlers;
    for (const auto list :
         {attention_handlers, copy_handlers, dense_handlers, direct_handlers, eigen_handlers,
          incomplete_factor_handlers, krylov_handlers, product_handlers, failure_handlers}) {
      for (const auto [name, handler] : list()) {
        handlers[name] = nb::capsule(reinterpret_cast<void*>(handler));
      }
    }
    return handlers;
  });
}
