// Between single and double precision, for results that refinement cannot mend.
#pragma once

#include <algorithm>

#include "core/dtype.h"

namespace jax_sla {

template <class T>
using InDouble = std::conditional_t<kIsComplex<T>, Complex<double>, double>;

template <class T>
inline constexpr DType kDoubleDType = kIsComplex<T> ? DType::kComplex128 : DType::kFloat64;

template <class To, class From>
To cast(From value) {
  if constexpr (kIsComplex<From>) {
    return {static_cast<Real<To>>(value.re), static_cast<Real<To>>(value.im)};
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert_each(const From* from, int64_t count, To* to) {
  std::transform(from, from + count, to, cast<To, From>);
}

}  // namespace jax_sla
