// After the operands of `CopyCall` come the two further fields of `CheckedEntries`.
#include "cpu/handlers/copy_call.h"
#include "gpu/copy/kernel.h"
#include "gpu/handlers/call.h"

namespace jax_sla::gpu {
namespace {

ffi::Error copy_ranges(Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  return guarded([&] {
    const CopyCall call(operands, results, attributes);
    call.with_entries([&]<class Index>(const CopyEntries<Index>& entries) {
      const CheckedEntries<Index> checked{entries, call.descriptor<Index>(5, entries.count),
                                          call.descriptor<int32_t>(6, 1)};
      move_ranges(stream, call.leaves, checked, call.writes_a);
    });
  });
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kCopy, copy_ranges,
    ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().RemainingArgs().RemainingRets().Attrs(),
    {ffi::Traits::kCmdBufferCompatible});
// clang-format on

}  // namespace

std::vector<NamedHandler> copy_handlers() { return {{"copy", kCopy}}; }

}  // namespace jax_sla::gpu
