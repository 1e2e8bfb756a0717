// From XLA's buffers and attributes to plain pointers and numbers. Every shape is checked on the
// way, so that no kernel leaves its buffers. Failed checks throw std::invalid_argument.
#pragma once

#include <algorithm>
#include <string>

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "xla/ffi/api/ffi.h"

namespace jax_sla {

namespace ffi = xla::ffi;
using Table = ffi::BufferR1<ffi::S32>;
using Input = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;

template <class T>
T required(ffi::ErrorOr<T> found) {
  if (!found.has_value()) throw std::invalid_argument(found.error().message());
  return *found;
}

// An integer attribute from `least` to `most`.
template <class T>
T ranged(const ffi::Dictionary& attributes, const char* name, T least, T most) {
  const int64_t value = required(attributes.get<int64_t>(name));
  if (value < static_cast<int64_t>(least) || value > static_cast<int64_t>(most)) {
    throw std::invalid_argument(std::string(name) + " is out of range");
  }
  return static_cast<T>(value);
}

inline bool flag(const ffi::Dictionary& attributes, const char* name) {
  return required(attributes.get<bool>(name));
}

inline std::span<const int32_t> words_of(const Table& table) {
  return {table.typed_data(), table.element_count()};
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

inline BatchLayout layout_of(const Input& vectors, const Input& matrices,
                             const ffi::Dictionary& attributes) {
  return {batch_of(vectors), batch_of(matrices), required(attributes.get<uint64_t>("shared_axes"))};
}

}  // namespace jax_sla
