// Describes the first failed system in a batch of this shape, or returns nothing if all are ok.
// Line 0 of `causes` is the noun for what failed, such as "system". Line s explains status s, and
// is empty if that status is ok.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace jax_sla {

std::string describe_first_failure(std::span<const int32_t> status, std::span<const int64_t> shape,
                                   std::string_view causes);

}  // namespace jax_sla
