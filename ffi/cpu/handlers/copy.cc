// The CPU's handlers for range copies, swaps and permutations.
#include "calls/copy_call.h"
#include "cpu/copy/run.h"
#include "cpu/failure_report.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

std::string describe_invalid(std::span<const int32_t> first_invalid, const Input& model,
                             std::string_view causes) {
  std::vector<int32_t> status(model.element_count());
  for (size_t member = 0; member < first_invalid.size(); ++member) {
    if (first_invalid[member] >= 0) status[member * length_of(model) + first_invalid[member]] = 1;
  }
  const auto shape = model.dimensions();
  return describe_first_failure(status, {shape.begin(), shape.size()}, causes);
}

// Raises before anything is written, or marks rows. If no NaN then shows the failure, it warns.
template <class Index>
void handle_invalid(const CopyJob<Index>& job, const CopyCall& copy, const Call& call) {
  const std::span<const int32_t> first_invalid(job.first_invalid, job.entries.members);
  if (std::ranges::all_of(first_invalid, [](int32_t first) { return first < 0; })) return;
  const auto report = [&] {
    return describe_invalid(first_invalid, copy.model(),
                            call.attribute<std::string_view>("causes"));
  };
  if (call.flag("raises")) throw std::invalid_argument(report());
  if (copy.marked == Marked::kNothing) return;
  bool shows = call.flag("has_nan");
  for (int64_t member = 0; member < job.entries.members; ++member) {
    if (first_invalid[member] >= 0) shows &= job.mark(member, copy.marked);
  }
  if (!shows && call.flag("warns")) {
    warn_soon(report() + " Nothing was copied; pass return_info=True to handle this yourself.");
  }
}

template <bool kPermutes>
void move_rows(const Call& call, const Threads& threads) {
  const CopyCall copy(call);
  if (kPermutes && !copy.bounds.is_one_buffer)
    throw std::invalid_argument("a permutation has one buffer");
  const Input report = call.result(call.results.size() - 1);
  auto* first_invalid =
      static_cast<int32_t*>(checked("the report", report, copy.model(), 1, ffi::S32));
  copy.with_entries([&]<class Index>(const CopyEntries<Index>& entries) {
    const CopyJob<Index> job{copy.leaves, entries, copy.bounds, first_invalid, kPermutes};
    job.check(threads);
    handle_invalid(job, copy, call);
    job.run(threads);
  });
}

}  // namespace

std::vector<NamedHandler> copy_handlers() {
  return {{"jax_sla_copy", handler<move_rows<false>>},
          {"jax_sla_permute", handler<move_rows<true>>}};
}

}  // namespace jax_sla
