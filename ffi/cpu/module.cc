// The extension module `jax_sla._cpu`.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <new>

#include "core/analysis/analyse.h"
#include "core/too_large.h"
#include "cpu/direct/job.h"
#include "cpu/failure_report.h"
#include "cpu/handlers.h"
#include "cpu/instruction_sets.h"
#include "cpu/memory.h"

namespace nb = nanobind;

namespace jax_sla {
namespace {

using IndexArray = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

using StatusArray = nb::ndarray<const int32_t, nb::c_contig, nb::device::cpu>;

std::span<const int32_t> view(const IndexArray& array) { return {array.data(), array.size()}; }

nb::ndarray<nb::numpy, int32_t> analyse_pattern(IndexArray row, IndexArray column, int32_t n,
                                                bool symmetric) {
  const auto inside = [n](int32_t index) { return index >= 0 && index < n; };
  if (n < 0 || row.size() != column.size() || !std::ranges::all_of(view(row), inside) ||
      !std::ranges::all_of(view(column), inside)) {
    throw std::invalid_argument("row and column must be equally long, with indices below n");
  }
  std::vector<int32_t> plan;
  {
    const nb::gil_scoped_release unlocked;
    plan = analyse(view(row), view(column), n, symmetric, memory_limit() / 2 / sizeof(float));
  }
  auto* kept = new std::vector<int32_t>(std::move(plan));
  const nb::capsule owner(
      kept, [](void* words) noexcept { delete static_cast<std::vector<int32_t>*>(words); });
  return {kept->data(), {kept->size()}, owner};
}

}  // namespace
}  // namespace jax_sla

NB_MODULE(_cpu, module) {
  using namespace jax_sla;
  nb::exception<TooLarge>(module, "TooLargeError", PyExc_ValueError);
  module.attr("ffi_version") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
  module.def("instruction_set", [] { return usable_kernels().back()->name; });
  module.def("memory_limit", &memory_limit);
  module.def("analyse", &analyse_pattern);
  module.def("stored_factor_size", [](IndexArray plan, int32_t structure) {
    return stored_factor_size(Plan(view(plan)), static_cast<Structure>(structure));
  });
  module.def("describe_first_failure", [](StatusArray status, std::string_view causes) {
    return describe_first_failure({status.data(), status.size()},
                                  {status.shape_ptr(), status.ndim()}, causes);
  });
  module.def("handlers", [] {
    nb::dict handlers;
    for (const auto [name, handler] : cpu_handlers()) {
      handlers[name] = nb::capsule(reinterpret_cast<void*>(handler));
    }
    return handlers;
  });
}
