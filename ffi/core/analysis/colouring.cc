// Greedy colouring. Each pass hands out 64 colours, so that those a member has met fit in one word.
#include "core/analysis/colouring.h"

#include <bit>
#include <utility>

#include "core/interrupt.h"

namespace jax_sla {

Indices colour_sets(std::span<const int32_t> start, std::span<const int32_t> members,
                    int32_t member_count) {
  constexpr int kPerPass = 64;
  Indices colours(start.size() - 1);
  Indices waiting = identity_order(static_cast<int32_t>(colours.size()));
  for (int32_t first = 0; !waiting.empty(); first += kPerPass) {
    Interruptible::check();
    std::vector<uint64_t> met(member_count);
    for (int32_t set : std::exchange(waiting, {})) {
      const auto own = members.subspan(start[set], start[set + 1] - start[set]);
      uint64_t taken = 0;
      for (int32_t member : own) taken |= met[member];
      const int free = std::countr_one(taken);
      if (free == kPerPass) {
        waiting.push_back(set);
        continue;
      }
      for (int32_t member : own) met[member] |= uint64_t{1} << free;
      colours[set] = first + free;
    }
  }
  return colours;
}

}  // namespace jax_sla
