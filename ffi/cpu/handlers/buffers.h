// From XLA's buffers to plain pointers. Every shape is checked on the way, so that no kernel
// leaves its buffers. Failed checks throw, and `guarded` turns that into an error for XLA.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "core/too_large.h"
#include "cpu/memory.h"
#include "cpu/traced_indices.h"
#include "xla/ffi/api/ffi.h"

namespace jax_sla {

namespace ffi = xla::ffi;
using Table = ffi::BufferR1<ffi::S32>;
using Input = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;

inline auto with_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

template <class Body>
ffi::Error guarded(ffi::ThreadPool& pool, const Body& body) {
  const auto error = [](ffi::ErrorCode code, const char* what) {
    return ffi::Error(code, std::string("jax_sla: ") + what);
  };
  try {
    body(Threads(static_cast<int>(pool.num_threads()),
                 [&](std::function<void()> task) { pool.Schedule(std::move(task)); }));
    return ffi::Error::Success();
  } catch (const TooLarge& refusal) {
    return error(ffi::ErrorCode::kResourceExhausted, refusal.what());
  } catch (const std::bad_alloc&) {
    return error(ffi::ErrorCode::kResourceExhausted, "out of memory for the workspace");
  } catch (const std::exception& problem) {
    return error(ffi::ErrorCode::kInvalidArgument, problem.what());
  }
}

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

// Half of all memory, which leaves room for XLA's buffers.
inline double workspace_limit() { return 0.5 * static_cast<double>(memory_limit()); }

// A result of this length for each member of `model`'s batch, and the report on it.
inline Solutions solutions_of(const ffi::RemainingRets& results, const Input& model, int64_t length,
                              ffi::DataType dtype) {
  const auto result = [&](size_t k, int64_t count, ffi::DataType type) {
    return checked("a result", *required(results.get<Input>(k)), model, count, type);
  };
  return {result(0, length, dtype), static_cast<Status*>(result(1, 1, ffi::S32)),
          static_cast<int32_t*>(result(2, 1, ffi::S32)), result(3, 1, ffi::ToReal(dtype)),
          static_cast<bool*>(result(4, 1, ffi::PRED))};
}

inline FailureFill failure_fill_of(const ffi::Dictionary& attributes) {
  return ranged(attributes, "failure_fill", FailureFill::kNan, FailureFill::kNanUnlessZero);
}

// What every solve handler is given.
struct SolveCall {
  Input b, values;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  bool transpose() const { return flag(attributes, "transpose"); }
  BatchLayout layout() const { return layout_of(b, values, attributes); }

  // Sets the fields that all solve jobs have, for a matrix of this shape before any transposition.
  template <class Job>
  void fill(Job& job, int64_t rows, int64_t columns) const {
    if (transpose()) std::swap(rows, columns);
    const ffi::DataType dtype = values.element_type();
    job.b = checked("b", b, b, rows, dtype);
    job.solutions = solutions_of(results, b, columns, dtype);
    job.transpose = transpose();
    job.failure_fill = failure_fill_of(attributes);
  }

  TracedJob traced(const Input& indices) const {
    const int64_t count = length_of(values);
    TracedJob job{layout(),
                  static_cast<int32_t*>(checked("indices", indices, values, 2 * count, ffi::S32)),
                  count,
                  ranged<int32_t>(attributes, "rows", 0, INT32_MAX),
                  ranged<int32_t>(attributes, "columns", 0, INT32_MAX),
                  dtype_of(values)};
    fill(job, job.rows, job.columns);
    return job;
  }
};

}  // namespace jax_sla
