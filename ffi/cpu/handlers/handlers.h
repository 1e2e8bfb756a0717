// The CPU custom calls. A kernel takes vectors, an index table and then matrices, in the shapes
// that `_native/primitive.py` describes.
#pragma once

#include <vector>

#include "calls/named_handler.h"

namespace jax_sla {

std::vector<NamedHandler> attention_handlers();
std::vector<NamedHandler> copy_handlers();
std::vector<NamedHandler> dense_handlers();
std::vector<NamedHandler> direct_handlers();
std::vector<NamedHandler> eigen_handlers();
std::vector<NamedHandler> incomplete_factor_handlers();
std::vector<NamedHandler> krylov_handlers();
std::vector<NamedHandler> product_handlers();
std::vector<NamedHandler> failure_handlers();

}  // namespace jax_sla
