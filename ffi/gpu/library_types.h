// From our dtypes to the routines and the types of a vendor's library.
#pragma once

#include <type_traits>

#include "core/number.h"

namespace jax_sla::gpu {

// The one of LAPACK's four variants that takes a T.
template <class T, class S, class D, class C, class Z>
constexpr auto for_dtype(S s, D d, C c, Z z) {
  if constexpr (std::is_same_v<T, float>) {
    return s;
  } else if constexpr (std::is_same_v<T, double>) {
    return d;
  } else if constexpr (std::is_same_v<T, Complex<float>>) {
    return c;
  } else {
    return z;
  }
}

// A pointer as a library wants it. That drops const, which they do not declare on all they read.
template <class C, class Z, class T>
auto* with_complex_types(const T* values) {
  using Theirs = decltype(for_dtype<T>(float{}, double{}, C{}, Z{}));
  static_assert(sizeof(Theirs) == sizeof(T));
  return reinterpret_cast<Theirs*>(const_cast<T*>(values));
}

}  // namespace jax_sla::gpu
