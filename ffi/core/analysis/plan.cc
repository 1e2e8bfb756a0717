// Packs a `Plan` into a flat array, and views it again.
#include "core/analysis/plan.h"

namespace jax_sla {

constexpr int32_t kLayoutTag = 0x534c4103;

std::vector<int32_t> flatten(PlanTables<OwnedTable> tables) {
  return flatten_tables(kLayoutTag, tables);
}

Plan::Plan(std::span<const int32_t> words) { view_tables(kLayoutTag, words, *this); }

}  // namespace jax_sla
