// The extension module `_cuda12`, `_cuda13` or `_rocm`. Importing it touches no device.
#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "gpu/handlers/handlers.h"
#include "gpu/sparse/library.h"

namespace nb = nanobind;

// The extra step expands JAX_SLA_MODULE before nanobind pastes it into names.
#define JAX_SLA_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

JAX_SLA_DEFINE_MODULE(JAX_SLA_MODULE, module) {
  module.attr("ffi_version") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
#if defined(JAX_SLA_CUDA)
  module.def("use_cudss", [](uintptr_t library) {
    return jax_sla::gpu::use_cudss(
        [=](const char* name) { return dlsym(reinterpret_cast<void*>(library), name); });
  });
#else
  module.attr("hip_major") = HIP_VERSION_MAJOR;
  module.def("csrrf_obstacle", jax_sla::gpu::csrrf_obstacle);
#endif
  module.def("handlers", [] {
    nb::dict handlers;
    for (const auto [name, handler] : jax_sla::gpu::all_handlers()) {
      handlers[name] = nb::capsule(reinterpret_cast<void*>(handler));
    }
    return handlers;
  });
}
