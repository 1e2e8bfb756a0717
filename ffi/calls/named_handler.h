// A handler, with the name under which Python registers it.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jax_sla {

struct NamedHandler {
  const char* name;
  XLA_FFI_Handler* handler;
};

}  // namespace jax_sla
