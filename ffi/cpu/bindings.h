// What the files of the module `jax_sla._cpu` share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>
#include <vector>

#include "cpu/interpreter.h"

namespace jax_sla {

namespace nb = nanobind;
using IndexArray = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Words = nb::ndarray<nb::numpy, int32_t>;

inline std::span<const int32_t> view(const IndexArray& array) {
  return {array.data(), array.size()};
}

inline Words to_numpy(std::vector<int32_t> words) {
  auto* kept = new std::vector<int32_t>(std::move(words));
  const nb::capsule owner(
      kept, [](void* owned) noexcept { delete static_cast<std::vector<int32_t>*>(owned); });
  return {kept->data(), {kept->size()}, owner};
}

// Lets other Python threads run meanwhile, and Ctrl-C end the work.
template <class Work>
auto unlocked(const Work& work) {
  try {
    const nb::gil_scoped_release released;
    const Interruptible call = interruptible_call();
    return work();
  } catch (const Interrupted&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
}

void bind_constants(nb::module_& module);
void bind_interpreter(nb::module_& module);
void bind_workspaces(nb::module_& module);

}  // namespace jax_sla
