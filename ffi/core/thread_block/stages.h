// A direct solve around a factor that a vendor's library holds. The host queues the library's
// solves, so each stretch between two of them is a kernel of its own.
#pragma once

#include "core/thread_block/job.h"
#include "core/thread_block/memory.h"

namespace jax_sla {

enum class Stage {
  // For each member. The probe's solves are in its first vector.
  kLoad,
  kHandOver,
  kTakeSigns,
  kRepeatSigns,
  kMeasureProbe,
  // For each system.
  kBegin,
  kCheck,
  kRefine,
  kConjugate,
  kFinish,
};

// A stage, for some consecutive members.
struct StagedJob : ThreadBlockJob {
  Stage stage = Stage::kLoad;
  int step = 0;           // of kRefine
  bool mirrored = false;  // kHandOver gives the library the transposes
  int64_t first_member = 0, members = 0;
  void *matrices = nullptr, *vectors = nullptr;  // what the library factors, and solves in place
  Region of_members = {}, of_systems = {};       // each has so much capacity

  constexpr bool is_for_systems() const { return stage >= Stage::kBegin; }
  constexpr int64_t tasks() const { return members * (is_for_systems() ? layout.columns : 1); }
};

}  // namespace jax_sla
