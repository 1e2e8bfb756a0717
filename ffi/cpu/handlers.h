#pragma once

#include <span>

#include "xla/ffi/api/c_api.h"

namespace jax_sla {

struct NamedHandler {
  const char* name;
  XLA_FFI_Handler* handler;
};

// The CPU custom calls. A kernel takes vectors, an index table and then matrices, in the shapes
// that `_native/primitive.py` describes.
std::span<const NamedHandler> cpu_handlers();

}  // namespace jax_sla
