// What calls of both vendors' libraries share: handles, and the routines and types for a dtype.
#pragma once

#include <tuple>

#include "core/number.h"
#include "gpu/loan.h"

// Defines a class that borrows a library's handle, because creating one takes milliseconds. A
// handle stays with one stream, since work that is still queued may use memory that it owns.
#define JAX_SLA_DEFINE_HANDLE(Name, Handle, create, set_stream)               \
  class Name {                                                                \
   public:                                                                    \
    explicit Name(Stream stream) : loan_(stream) {                            \
      if (Handle made; !*loan_) check(#create, create(&made)), *loan_ = made; \
      check(#set_stream, set_stream(*loan_, stream));                         \
    }                                                                         \
    operator Handle() const { return *loan_; }                                \
                                                                              \
   private:                                                                   \
    Loan<Stream, Handle, SIZE_MAX, true> loan_;                               \
  }

namespace jax_sla::gpu {

// The one of LAPACK's four variants that takes a T.
template <class T>
constexpr auto for_dtype(auto s, auto d, auto c, auto z) {
  return std::get<kLapackVariant<T>>(std::tuple(s, d, c, z));
}

// A pointer as a library wants it. That drops const, which they do not declare on all they read.
template <class C, class Z, class T>
auto* with_complex_types(const T* values) {
  using Theirs = decltype(for_dtype<T>(float{}, double{}, C{}, Z{}));
  static_assert(sizeof(Theirs) == sizeof(T));
  return reinterpret_cast<Theirs*>(const_cast<T*>(values));
}

}  // namespace jax_sla::gpu
