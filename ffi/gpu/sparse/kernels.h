// Launches the sparse kernels. Each has everything in its arguments, so a graph can capture it.
#pragma once

#include "core/thread_block/schedule.h"
#include "gpu/vendor.h"

namespace jax_sla::gpu {

void launch_krylov(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                   char* workspace);
void launch_direct(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                   char* workspace);
void launch_pivoting(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                     char* workspace);
void launch_stage(Stream stream, const StagedJob& job, ThreadBlockSchedule schedule);

inline DeviceLimits device_limits() {
  return {device_attribute(kProcessors), device_attribute(kWarpSize),
          device_attribute(kBlockThreads), device_attribute(kBlockSharedBytes)};
}

}  // namespace jax_sla::gpu
