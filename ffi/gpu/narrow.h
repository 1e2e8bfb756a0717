#pragma once

#include <climits>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace jax_sla::gpu {

// A size as the 32-bit integer that the vendors' libraries take.
inline int narrow(int64_t size, const char* what) {
  if (size < 0 || size > INT_MAX) {
    throw std::invalid_argument(std::string(what) + " is " + std::to_string(size) +
                                ", and the GPU's libraries take at most " +
                                std::to_string(INT_MAX));
  }
  return static_cast<int>(size);
}

}  // namespace jax_sla::gpu
