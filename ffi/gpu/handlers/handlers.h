// The GPU custom calls. Python registers each as `jax_sla_<platform>_<name>`.
#pragma once

#include <vector>

#include "cpu/handlers/handlers.h"

namespace jax_sla::gpu {

std::vector<NamedHandler> copy_handlers();
std::vector<NamedHandler> dense_handlers();

inline std::vector<NamedHandler> all_handlers() {
  std::vector<NamedHandler> all = dense_handlers();
  for (const NamedHandler& each : copy_handlers()) all.push_back(each);
  return all;
}

}  // namespace jax_sla::gpu
