// The four dtypes, and the step from a dtype at run time to its C++ type.
#pragma once

#include "core/number.h"

namespace jax_sla {

enum class DType { kFloat32, kFloat64, kComplex64, kComplex128 };

// Calls `visit.template operator()<T>()` with the dtype's C++ type.
template <class Visit>
decltype(auto) with_dtype(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat32) return visit.template operator()<float>();
  if (dtype == DType::kFloat64) return visit.template operator()<double>();
  if (dtype == DType::kComplex64) return visit.template operator()<Complex<float>>();
  return visit.template operator()<Complex<double>>();
}

constexpr bool is_complex(DType dtype) { return dtype >= DType::kComplex64; }
constexpr int float_bytes(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kComplex64 ? 4 : 8;
}
constexpr int number_bytes(DType dtype) { return float_bytes(dtype) * (is_complex(dtype) ? 2 : 1); }

}  // namespace jax_sla
