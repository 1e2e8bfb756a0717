// The GPU custom calls. Python registers each as `jax_sla_<platform>_<name>`.
#pragma once

#include <vector>

#include "cpu/handlers/handlers.h"

namespace jax_sla::gpu {

std::vector<NamedHandler> dense_handlers();

}  // namespace jax_sla::gpu
