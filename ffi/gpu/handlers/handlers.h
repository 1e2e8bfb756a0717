// The GPU custom calls. Python registers each as `jax_sla_<platform>_<name>`.
#pragma once

#include <vector>

#include "calls/named_handler.h"

namespace jax_sla::gpu {

std::vector<NamedHandler> copy_handlers();
std::vector<NamedHandler> dense_handlers();
std::vector<NamedHandler> sparse_handlers();

inline std::vector<NamedHandler> all_handlers() {
  std::vector<NamedHandler> all;
  for (const auto list : {dense_handlers, copy_handlers, sparse_handlers}) {
    for (const NamedHandler& each : list()) all.push_back(each);
  }
  return all;
}

}  // namespace jax_sla::gpu
