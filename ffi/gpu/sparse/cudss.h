#pragma once

#include <functional>
#include <string>

namespace jax_sla::gpu {

// Takes cuDSS's functions from `find(name)`, and returns its version. Throws std::invalid_argument
// unless that is one that we know. No solve with cuDSS may be running.
std::string use_cudss(const std::function<void*(const char*)>& find);

}  // namespace jax_sla::gpu
