// Loads cuDSS at run time. `use_cudss` takes its functions from `find(name)`, and returns its
// version or throws std::invalid_argument for an unknown one. No solve with cuDSS may be running.
#pragma once

#include <functional>
#include <string>

namespace jax_sla::gpu {

std::string use_cudss(const std::function<void*(const char*)>& find);

}  // namespace jax_sla::gpu
