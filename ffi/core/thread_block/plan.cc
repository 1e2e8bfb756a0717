// Packs a `ThreadBlockPlan` into a flat array, and views it again.
#include "core/thread_block/plan.h"

#include <utility>

namespace jax_sla {
namespace {

constexpr int32_t kLayoutTag = 0x534c4201;

}  // namespace

ThreadBlockPlan::ThreadBlockPlan(std::span<const int32_t> words, std::span<const int32_t> outline) {
  const auto next = [&](const int32_t* = nullptr) {
    if (outline.empty()) throw std::invalid_argument("the outline of the analysis is cut short");
    return std::exchange(outline, outline.subspan(1)).front();
  };
  view_tables(kLayoutTag, words, *this, next);
  bandwidth = next(), border = next();
}

FlatThreadBlockPlan flatten(ThreadBlockPlan plan) {
  FlatThreadBlockPlan flat{flatten_tables(kLayoutTag, plan), {kLayoutTag}};
  plan.for_each_table(
      [&](auto table) { flat.outline.push_back(static_cast<int32_t>(table.size())); });
  for (int64_t each : {plan.bandwidth, plan.border})
    flat.outline.push_back(static_cast<int32_t>(each));
  return flat;
}

}  // namespace jax_sla
