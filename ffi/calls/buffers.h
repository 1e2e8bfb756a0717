// From XLA's buffers and attributes to plain pointers and numbers. Every shape is checked on the
// way, so that no kernel leaves its buffers. Failed checks throw std::invalid_argument.
#pragma once

#include <algorithm>
#include <limits>
#include <string>

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "xla/ffi/api/ffi.h"

namespace jax_sla {

namespace ffi = xla::ffi;
using Input = ffi::AnyBuffer;

template <class T>
T required(ffi::ErrorOr<T> found) {
  if (!found.has_value()) throw std::invalid_argument(found.error().message());
  return *found;
}

inline DType dtype_of(const Input& buffer) {
  switch (buffer.element_type()) {
    case ffi::F32:
      return DType::kFloat32;
    case ffi::F64:
      return DType::kFloat64;
    case ffi::C64:
      return DType::kComplex64;
    case ffi::C128:
      return DType::kComplex128;
    default:
      throw std::invalid_argument("the dtype must be float32, float64, complex64 or complex128");
  }
}

inline BatchLayout::Shape batch_of(const Input& buffer) {
  const auto dimensions = buffer.dimensions();
  if (dimensions.size() == 0) throw std::invalid_argument("an operand has no axes");
  return {dimensions.begin(), dimensions.size() - 1};
}

inline int64_t length_of(const Input& buffer) {
  return buffer.dimensions()[batch_of(buffer).size()];
}

// The data of `buffer`, which must hold `length` numbers for each member of `model`'s batch.
inline void* checked(const char* name, const Input& buffer, const Input& model, int64_t length,
                     ffi::DataType dtype) {
  if (!std::ranges::equal(batch_of(buffer), batch_of(model)) || length_of(buffer) != length ||
      buffer.element_type() != dtype) {
    throw std::invalid_argument(std::string(name) + " has the wrong shape or dtype");
  }
  return buffer.untyped_data();
}

inline void* checked(const char* name, const Input& buffer, const Input& model, int64_t length) {
  return checked(name, buffer, model, length, model.element_type());
}

inline BatchLayout unshared_layout(const Input& buffer) {
  return {batch_of(buffer), batch_of(buffer), 0};
}

// What XLA hands to a handler, on any platform.
struct Call {
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  Input operand(size_t k) const { return required(operands.get<Input>(k)); }
  Input result(size_t k) const { return *required(results.get<Input>(k)); }
  void* result(size_t k, const Input& model, int64_t length, ffi::DataType dtype) const {
    return checked("a result", result(k), model, length, dtype);
  }
  // Operand k, which is a table of indices.
  std::span<const int32_t> table(size_t k) const {
    const auto words = required(operands.get<ffi::BufferR1<ffi::S32>>(k));
    return {words.typed_data(), words.element_count()};
  }

  template <class T>
  T attribute(const char* name) const {
    return required(attributes.get<T>(name));
  }
  bool flag(const char* name) const { return attribute<bool>(name); }
  // An integer attribute from `least` to `most`.
  template <class T = int64_t>
  T ranged(const char* name, T least = 0, T most = std::numeric_limits<T>::max()) const {
    const auto value = attribute<int64_t>(name);
    if (value < static_cast<int64_t>(least) || value > static_cast<int64_t>(most)) {
      throw std::invalid_argument(std::string(name) + " is out of range");
    }
    return static_cast<T>(value);
  }

  BatchLayout layout(const Input& vectors, const Input& matrices) const {
    return {batch_of(vectors), batch_of(matrices), attribute<uint64_t>("shared_axes")};
  }
};

inline ffi::Error error_for_xla(ffi::ErrorCode code, const char* what) {
  return {code, std::string("jax_sla: ") + what};
}

}  // namespace jax_sla
