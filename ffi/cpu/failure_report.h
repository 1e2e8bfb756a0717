#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace jax_sla {

// A sentence on the first failed system in a batch of this shape, or nothing if all are ok.
// Line 0 of `causes` names what has a status. Line s explains status s, and is empty if that status
// is ok.
std::string describe_first_failure(std::span<const int32_t> status, std::span<const int64_t> shape,
                                   std::string_view causes);

}  // namespace jax_sla
