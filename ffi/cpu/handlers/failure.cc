#include "calls/buffers.h"
#include "cpu/failure_report.h"
#include "cpu/handlers/handlers.h"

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

// clang-format off
XLA_FFI_DEFINE_HANDLER(kRaiseOnFailure, raise_on_failure,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::BufferR0<ffi::PRED>>()
        .Attr<std::string_view>("causes"));
// clang-format on

}  // namespace

std::vector<NamedHandler> failure_handlers() {
  return {{"jax_sla_raise_on_failure", kRaiseOnFailure}};
}

}  // namespace jax_sla
