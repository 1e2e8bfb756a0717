// How much workspace a kernel asks XLA for, and how it is launched on the device that it finds.
// The sizes at which one choice gives way to another are estimates: none has been timed.
#pragma once

#include "core/thread_block/stages.h"

namespace jax_sla {

inline constexpr int kMostBlockThreads = 512;
inline constexpr int kLargestSum = 48;  // in bytes, of what a team adds up

struct DeviceLimits {
  int processors, warp, threads;
  int64_t shared_bytes;  // that a thread block may ask for
};

struct ThreadBlockSchedule {
  int lane_bits = 0, threads = 0;
  int64_t blocks = 0;
  int64_t sum_bytes = 0, near_bytes = 0;  // of shared memory, in this order
  int64_t far_bytes = 0;                  // of the workspace, for each thread block
};

// These need only the plan, the dtype, the method and the size of the batch. They throw TooLarge.
int64_t krylov_workspace(const ThreadBlockJob& job);
int64_t direct_workspace(const ThreadBlockJob& job);
// Returns zero if the band is too large, in which case the job goes without pivoting.
int64_t pivoting_workspace(const ThreadBlockJob& job);

// What a staged job keeps for each member, and for each system.
struct StagedBytes {
  int64_t member, system;
};
StagedBytes staged_bytes(const StagedJob& job);

// Each makes do with less than it has asked for, as long as there is room for one system.
ThreadBlockSchedule krylov_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                    int64_t workspace);
ThreadBlockSchedule direct_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                    int64_t workspace);
ThreadBlockSchedule pivoting_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                      int64_t workspace);

// For kernels that keep nothing of their own, and whose tasks are about as long as a vector.
ThreadBlockSchedule plain_schedule(const ThreadBlockJob& job, DeviceLimits device, int64_t tasks);

}  // namespace jax_sla
