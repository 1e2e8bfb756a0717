#pragma once

#include <span>

#include "xla/ffi/api/c_api.h"

namespace jax_sla {

struct NamedHandler {
  const char* name;
  XLA_FFI_Handler* handler;
};

// The CPU custom calls. In each, the first operand is an index table; all other operands and all
// results have the same number of batch axes and then one more axis.
std::span<const NamedHandler> cpu_handlers();

}  // namespace jax_sla
