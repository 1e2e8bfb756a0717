// The handlers that raise an error or issue a warning from inside a compiled program.
#include "calls/buffers.h"
#include "cpu/failure_report.h"
#include "cpu/handlers/handlers.h"
#include "cpu/interpreter.h"

namespace jax_sla {
namespace {

ffi::Error raise_on_failure(ffi::Buffer<ffi::S32> status, ffi::ResultBufferR0<ffi::PRED> passed,
                            std::string_view causes) {
  *passed->typed_data() = true;
  const auto shape = status.dimensions();
  const std::string report = describe_first_failure({status.typed_data(), status.element_count()},
                                                    {shape.begin(), shape.size()}, causes);
  return report.empty() ? ffi::Error::Success()
                        : ffi::Error(ffi::ErrorCode::kFailedPrecondition, report);
}

// Passes the numbers on. If one is not negative, it warns, with the first such in place of "{}".
ffi::Error warn(ffi::Buffer<ffi::S32> numbers, ffi::ResultBuffer<ffi::S32> result,
                std::string_view message) {
  const std::span given(numbers.typed_data(), numbers.element_count());
  std::ranges::copy(given, result->typed_data());
  const auto found = std::ranges::find_if(given, [](int32_t number) { return number >= 0; });
  if (const size_t at = message.find("{}"); found != given.end() && at != message.npos) {
    warn_soon(std::string(message).replace(at, 2, std::to_string(*found)));
  }
  return ffi::Error::Success();
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kWarn, warn,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::Buffer<ffi::S32>>()
        .Attr<std::string_view>("message"));
XLA_FFI_DEFINE_HANDLER(kRaiseOnFailure, raise_on_failure,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::BufferR0<ffi::PRED>>()
        .Attr<std::string_view>("causes"));
// clang-format on

}  // namespace

std::vector<NamedHandler> failure_handlers() {
  return {{"jax_sla_raise_on_failure", kRaiseOnFailure}, {"jax_sla_warn", kWarn}};
}

}  // namespace jax_sla
