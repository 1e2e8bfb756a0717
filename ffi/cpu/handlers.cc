// From XLA's buffers to jobs. Every shape is checked here, so that no kernel leaves its buffers.
#include "cpu/handlers.h"

#include <algorithm>
#include <string>

#include "core/too_large.h"
#include "cpu/direct/run.h"
#include "cpu/failure_report.h"
#include "cpu/memory.h"
#include "cpu/products.h"
#include "xla/ffi/api/ffi.h"

namespace jax_sla {
namespace {

namespace ffi = xla::ffi;
using Table = ffi::BufferR1<ffi::S32>;
using Input = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;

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

DType dtype_of(const Input& buffer) {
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

BatchLayout::Shape batch_of(const Input& buffer) {
  const auto dimensions = buffer.dimensions();
  if (dimensions.size() == 0) throw std::invalid_argument("an operand has no axes");
  return {dimensions.begin(), dimensions.size() - 1};
}

int64_t length_of(const Input& buffer) { return buffer.dimensions()[batch_of(buffer).size()]; }

// The data of `buffer`, which must hold `length` numbers for each member of `model`'s batch.
void* checked(const char* name, const Input& buffer, const Input& model, int64_t length,
              ffi::DataType dtype) {
  if (!std::ranges::equal(batch_of(buffer), batch_of(model)) || length_of(buffer) != length ||
      buffer.element_type() != dtype) {
    throw std::invalid_argument(std::string(name) + " has the wrong shape or dtype");
  }
  return buffer.untyped_data();
}

template <class Enum>
Enum checked_enum(int32_t value, Enum last) {
  if (value < 0 || value > static_cast<int32_t>(last))
    throw std::invalid_argument("unknown option");
  return static_cast<Enum>(value);
}

// Half of all memory, which leaves room for XLA's buffers.
double workspace_limit() { return 0.5 * static_cast<double>(memory_limit()); }

DirectJob direct_job(const Table& table, int32_t structure, const Input& values,
                     const Input& vectors, uint64_t shared_axes) {
  const Plan plan({table.typed_data(), table.element_count()});
  return {plan, checked_enum(structure, Structure::kPositiveDefinite), dtype_of(values),
          BatchLayout(batch_of(vectors), batch_of(values), shared_axes),
          checked("values", values, values, plan.value_count(), values.element_type())};
}

void* checked_factor(const DirectJob& job, const Input& factor, const Input& values) {
  const int64_t length = stored_factor_size(job.plan, job.structure);
  return checked("the factor", factor, values, length, values.element_type());
}

ffi::Error factor(ffi::ThreadPool pool, Input values, Table plan, Output stored,
                  int32_t structure) {
  return guarded(pool, [&](const Threads& threads) {
    DirectJob job = direct_job(plan, structure, values, values, 0);
    job.factor_to_store = checked_factor(job, *stored, values);
    run_direct(job, threads, workspace_limit());
  });
}

// The one optional operand is a stored factor.
ffi::Error solve(ffi::ThreadPool pool, Input b, Table plan, Input values, ffi::RemainingArgs stored,
                 Output x, Output status, Output iterations, Output residual, Output pivoted,
                 uint64_t shared_axes, int32_t structure, bool transpose, int32_t failure_fill) {
  return guarded(pool, [&](const Threads& threads) {
    DirectJob job = direct_job(plan, structure, values, b, shared_axes);
    const ffi::DataType dtype = values.element_type();
    if (!stored.empty()) job.stored_factor = checked_factor(job, *stored.get<Input>(0), values);
    job.b = checked("b", b, b, job.plan.size(), dtype);
    job.solutions = {checked("x", *x, b, job.plan.size(), dtype),
                     static_cast<Status*>(checked("status", *status, b, 1, ffi::S32)),
                     static_cast<int32_t*>(checked("iterations", *iterations, b, 1, ffi::S32)),
                     checked("residual", *residual, b, 1, ffi::ToReal(dtype)),
                     static_cast<bool*>(checked("pivoted", *pivoted, b, 1, ffi::PRED))};
    job.transpose = transpose;
    job.failure_fill = checked_enum(failure_fill, FailureFill::kNanUnlessZero);
    run_direct(job, threads, workspace_limit());
  });
}

// `indices` holds all rows and then all columns.
ProductJob product_job(const Table& indices, const Input& y, const Input& x, bool transpose,
                       bool zero_absorbs) {
  const size_t count = indices.element_count() / 2;
  const std::span<const int32_t> first(indices.typed_data(), count), second(first.end(), count);
  const ProductJob job{transpose ? second : first,
                       transpose ? first : second,
                       length_of(y),
                       length_of(x),
                       dtype_of(x),
                       zero_absorbs};
  check_indices(job);
  return job;
}

ffi::Error matvec(ffi::ThreadPool pool, Input x, Table indices, Input values, Output y,
                  uint64_t shared_axes, bool transpose, bool zero_absorbs) {
  return guarded(pool, [&](const Threads& threads) {
    const ProductJob job = product_job(indices, *y, x, transpose, zero_absorbs);
    multiply(job, BatchLayout(batch_of(x), batch_of(values), shared_axes),
             checked("values", values, values, std::ssize(job.row), x.element_type()),
             x.untyped_data(), checked("y", *y, x, job.rows, x.element_type()), threads);
  });
}

ffi::Error outer(ffi::ThreadPool pool, Input y, Input x, Table indices, Output values,
                 bool zero_absorbs) {
  return guarded(pool, [&](const Threads& threads) {
    const ProductJob job = product_job(indices, y, x, false, zero_absorbs);
    sample_outer(job, BatchLayout(batch_of(x), batch_of(x), 0).systems(),
                 checked("y", y, x, job.rows, x.element_type()), x.untyped_data(),
                 checked("values", *values, x, std::ssize(job.row), x.element_type()), threads);
  });
}

ffi::Error raise_on_failure(ffi::Buffer<ffi::S32> status, ffi::ResultBufferR0<ffi::PRED> passed,
                            std::string_view causes) {
  *passed->typed_data() = true;
  const auto shape = status.dimensions();
  const std::string report = describe_first_failure({status.typed_data(), status.element_count()},
                                                    {shape.begin(), shape.size()}, causes);
  return report.empty() ? ffi::Error::Success()
                        : ffi::Error(ffi::ErrorCode::kFailedPrecondition, report);
}

auto with_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

// clang-format off
XLA_FFI_DEFINE_HANDLER(kFactor, factor,
    with_pool().Arg<Input>().Arg<Table>().Ret<Input>().Attr<int32_t>("structure"));
XLA_FFI_DEFINE_HANDLER(kSolve, solve,
    with_pool().Arg<Input>().Arg<Table>().Arg<Input>().RemainingArgs()
        .Ret<Input>().Ret<Input>().Ret<Input>().Ret<Input>().Ret<Input>()
        .Attr<uint64_t>("shared_axes").Attr<int32_t>("structure").Attr<bool>("transpose")
        .Attr<int32_t>("failure_fill"));
XLA_FFI_DEFINE_HANDLER(kMatvec, matvec,
    with_pool().Arg<Input>().Arg<Table>().Arg<Input>().Ret<Input>()
        .Attr<uint64_t>("shared_axes").Attr<bool>("transpose").Attr<bool>("zero_absorbs"));
XLA_FFI_DEFINE_HANDLER(kOuter, outer,
    with_pool().Arg<Input>().Arg<Input>().Arg<Table>().Ret<Input>().Attr<bool>("zero_absorbs"));
XLA_FFI_DEFINE_HANDLER(kRaiseOnFailure, raise_on_failure,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::BufferR0<ffi::PRED>>()
        .Attr<std::string_view>("causes"));
// clang-format on

}  // namespace

std::span<const NamedHandler> cpu_handlers() {
  static const NamedHandler handlers[] = {{"jax_sla_direct_factor", kFactor},
                                          {"jax_sla_direct_solve", kSolve},
                                          {"jax_sla_matvec", kMatvec},
                                          {"jax_sla_sampled_outer", kOuter},
                                          {"jax_sla_raise_on_failure", kRaiseOnFailure}};
  return handlers;
}

}  // namespace jax_sla
