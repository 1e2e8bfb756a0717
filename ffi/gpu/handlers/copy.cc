// After the operands of `CopyCall` come the two further fields of `CheckedEntries`.
#include "calls/copy_call.h"
#include "gpu/copy/kernel.h"
#include "gpu/handlers/call.h"

namespace jax_sla::gpu {
namespace {

constexpr auto kCopy = [](const DeviceCall& given) {
  const CopyCall call(given);
  call.with_entries([&]<class Index>(const CopyEntries<Index>& entries) {
    const CheckedEntries<Index> checked{entries, call.descriptor<Index>(5, entries.count),
                                        call.descriptor<int32_t>(6, 1)};
    const OnFailure on_failure{call.bounds, call.marked, given.flag("warns")};
    move_ranges(given.device.stream(), call.leaves, checked, on_failure);
  });
};

}  // namespace

std::vector<NamedHandler> copy_handlers() { return {capturable("copy", kCopy)}; }

}  // namespace jax_sla::gpu
