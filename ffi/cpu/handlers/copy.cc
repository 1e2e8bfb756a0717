#include "calls/copy_call.h"
#include "cpu/copy/run.h"
#include "cpu/failure_report.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

void raise_if_invalid(std::span<const int32_t> first_invalid, const Input& model,
                      std::string_view causes) {
  if (std::ranges::all_of(first_invalid, [](int32_t first) { return first < 0; })) return;
  std::vector<int32_t> status(model.element_count());
  for (size_t member = 0; member < first_invalid.size(); ++member) {
    if (first_invalid[member] >= 0) status[member * length_of(model) + first_invalid[member]] = 1;
  }
  const auto shape = model.dimensions();
  throw std::invalid_argument(
      describe_first_failure(status, {shape.begin(), shape.size()}, causes));
}

// With any `causes`, an invalid entry fails the program before anything is written.
ffi::Error copy(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const CopyCall call(operands, results, attributes);
    const auto causes = required(attributes.get<std::string_view>("causes"));
    const Input report = *required(results.get<Input>(results.size() - 1));
    auto* first_invalid =
        static_cast<int32_t*>(checked("the report", report, call.model(), 1, ffi::S32));
    call.with_entries([&]<class Index>(const CopyEntries<Index>& entries) {
      const CopyJob<Index> job{call.leaves, entries, call.bounds, call.writes_a, first_invalid};
      job.check(threads);
      if (!causes.empty())
        raise_if_invalid({first_invalid, report.element_count()}, call.model(), causes);
      job.run(threads);
    });
  });
}

XLA_FFI_DEFINE_HANDLER(kCopy, copy, with_pool().RemainingArgs().RemainingRets().Attrs());

}  // namespace

std::vector<NamedHandler> copy_handlers() { return {{"jax_sla_copy", kCopy}}; }

}  // namespace jax_sla
