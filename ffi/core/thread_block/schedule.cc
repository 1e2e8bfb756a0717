// Sizes the workspace and the launch of each sparse kernel, by running its constructor on the host.
#include "core/thread_block/schedule.h"

#include <bit>
#include <climits>

#include "core/thread_block/direct_worker.h"
#include "core/thread_block/krylov_worker.h"
#include "core/thread_block/pivoting_worker.h"
#include "core/thread_block/staged_worker.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kSharedOnEveryDevice = 44 * 1024;
// The runtime keeps a little of each thread block's shared memory, and on AMD a vote needs some.
constexpr int64_t kReservedBytes = 1024;
constexpr int64_t kMostBlocks = 1 << 22;  // HIP counts a grid's threads in 32 bits

int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

// The memory that a worker takes, given so much near memory.
template <template <class, class> class Worker>
ThreadBlockMemory footprint(const ThreadBlockJob& job, int64_t near_bytes = 0, int lane_bits = 0) {
  ThreadBlockMemory memory{{0, near_bytes}, {}, lane_bits};
  with_dtype(job.dtype, [&]<class T>() { Worker<T, Alone>(Alone{}, job, memory); });
  return memory;
}

// Room for as many systems as a large GPU works on at once, within bounds.
template <template <class, class> class Worker>
int64_t workspace_for(const ThreadBlockJob& job) {
  const ThreadBlockMemory one = footprint<Worker>(job);
  if (one.longest > INT_MAX) {
    throw TooLarge("an array for one system", one.longest, INT_MAX, "entries on a GPU");
  }
  const int64_t each = std::max(one.far.used, ThreadBlockMemory::kAlignment);
  const int64_t budget = std::clamp(8192 * each, 32 * kMiB, 2048 * kMiB);
  return std::clamp<int64_t>(budget / each, 1, std::max<int64_t>(job.layout.systems(), 1)) * each;
}

// A thread block with at least so many threads, if the device allows.
ThreadBlockSchedule with_threads(int64_t threads, DeviceLimits device, int lane_bits = 0) {
  const int most = std::min(device.threads, kMostBlockThreads) / device.warp;
  const int warps = static_cast<int>(std::clamp<int64_t>(pieces(threads, device.warp), 1, most));
  return {lane_bits, warps * device.warp, 0, int64_t{kLargestSum} * warps << lane_bits};
}

// Sets the sizes of both memories, and the number of thread blocks. If they need workspace, no more
// are launched than can run at once, which is kMostBlockThreads threads on each processor.
template <template <class, class> class Worker>
ThreadBlockSchedule fitted(ThreadBlockSchedule schedule, const ThreadBlockJob& job,
                           DeviceLimits device, int64_t shared_bytes, int64_t tasks,
                           int64_t workspace) {
  const ThreadBlockMemory memory = footprint<Worker>(
      job, shared_bytes - kReservedBytes - schedule.sum_bytes, schedule.lane_bits);
  schedule.near_bytes = memory.near.used, schedule.far_bytes = memory.far.used;
  schedule.blocks = std::min(tasks, kMostBlocks);
  if (schedule.far_bytes == 0) return schedule;
  const int64_t by_memory = device.shared_bytes / (schedule.sum_bytes + schedule.near_bytes);
  const int64_t at_once = std::clamp<int64_t>(by_memory, 1, kMostBlockThreads / schedule.threads);
  schedule.blocks = std::min({tasks, at_once * device.processors, workspace / schedule.far_bytes});
  return schedule;
}

ThreadBlockSchedule required(ThreadBlockSchedule schedule) {
  if (schedule.blocks == 0)
    throw std::invalid_argument("the workspace is too small for one system");
  return schedule;
}

}  // namespace

int64_t krylov_workspace(const ThreadBlockJob& job) {
  const bool needs_none = footprint<KrylovWorker>(job, kSharedOnEveryDevice).far.used == 0;
  return needs_none ? 0 : workspace_for<KrylovWorker>(job);
}

int64_t direct_workspace(const ThreadBlockJob& job) { return workspace_for<DirectWorker>(job); }

int64_t pivoting_workspace(const ThreadBlockJob& job) {
  if (job.plan.band_size() > kLargestBand / number_bytes(job.dtype)) return 0;
  const int64_t each =
      std::max(footprint<PivotingWorker>(job).far.used, ThreadBlockMemory::kAlignment);
  const int64_t blocks = std::min({kLargestBand / 2 / each, job.layout.members, int64_t{256}});
  return std::max<int64_t>(blocks, 1) * each;
}

StagedBytes staged_bytes(const StagedJob& job) {
  ThreadBlockMemory of_member, of_system;
  with_dtype(job.dtype,
             [&]<class T>() { StagedSystem<T, Alone>({}, job, {of_member}, {of_system}); });
  return {of_member.far.used, of_system.far.used};
}

// Sums cost less with several rows for each thread, but a small batch needs all the threads.
ThreadBlockSchedule krylov_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                    int64_t workspace) {
  const int64_t systems = job.layout.systems();
  const int64_t rows = std::max(job.plan.plain.size(), job.plan.transposed.size());
  const ThreadBlockSchedule shape =
      with_threads(systems >= 2 * device.processors ? rows / 4 : rows, device);
  // Two thread blocks share a processor if each one's hot arrays still fit in shared memory.
  const int64_t half = device.shared_bytes / 2;
  const int64_t hot =
      with_dtype(job.dtype, [&]<class T>() { return KrylovWorker<T, Alone>::hot_bytes(job); });
  const bool shares =
      systems > device.processors && !job.options.is_least_squares() &&
      hot + kReservedBytes + shape.sum_bytes + ThreadBlockMemory::kAlignment <= half;
  if (shares) {
    // A job that fits in the whole shared memory has been given no workspace for the rest.
    const ThreadBlockSchedule shared =
        fitted<KrylovWorker>(shape, job, device, half, systems, workspace);
    if (shared.blocks > 0) return shared;
  }
  return required(
      fitted<KrylovWorker>(shape, job, device, device.shared_bytes, systems, workspace));
}

// Most of the time is spent at barriers and in loading indices. Lanes share both costs, so there
// are as many lanes as still leave two thread blocks for each processor. Their factors go to shared
// memory if they fit. If not, most of that memory is better left to the cache.
ThreadBlockSchedule direct_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                    int64_t workspace) {
  const int64_t systems = job.layout.systems();
  const int64_t hot = (job.factor_size() + 2 * job.plan.size()) * number_bytes(job.dtype);
  const auto lanes =
      std::min<uint64_t>(pieces(systems, 2 * device.processors), std::min(device.warp, 32));
  for (int bits = std::bit_width(lanes - 1);; --bits) {
    const int64_t groups = pieces(systems, 1 << bits),
                  side_by_side = groups > device.processors ? 2 : 1;
    const int64_t threads = pieces(job.plan.triangle_size(), 32) << bits;
    const ThreadBlockSchedule shape =
        with_threads(std::min(threads, kMostBlockThreads / side_by_side), device, bits);
    const int64_t share = device.shared_bytes / side_by_side;
    const int64_t others = kReservedBytes + shape.sum_bytes + 2 * ThreadBlockMemory::kAlignment;
    const int64_t shared_bytes = (hot << bits) + others <= share ? share : share / 4 + others;
    const ThreadBlockSchedule schedule =
        fitted<DirectWorker>(shape, job, device, shared_bytes, groups, workspace);
    if (bits == 0 || schedule.blocks >= std::min<int64_t>(groups, device.processors)) {
      return required(schedule);
    }
  }
}

ThreadBlockSchedule pivoting_schedule(const ThreadBlockJob& job, DeviceLimits device,
                                      int64_t workspace) {
  const int64_t members = job.layout.members, width = job.plan.bandwidth + job.plan.border;
  if (pivoting_workspace(job) > 0) {
    const ThreadBlockSchedule schedule = fitted<PivotingWorker>(
        with_threads(width * width / 2, device), job, device, kSharedOnEveryDevice,
        std::min<int64_t>(members, 2 * device.processors), workspace);
    if (schedule.blocks > 0) return schedule;
  }
  return plain_schedule(job, device, members);
}

ThreadBlockSchedule plain_schedule(const ThreadBlockJob& job, DeviceLimits device, int64_t tasks) {
  ThreadBlockSchedule schedule = with_threads(job.plan.size(), device);
  schedule.blocks = std::min<int64_t>(tasks, 16 * device.processors);
  return schedule;
}

}  // namespace jax_sla
