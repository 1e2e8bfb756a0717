// The team of `core/team.h` as a thread block. Neighbouring threads belong to neighbouring lanes,
// and each lane has a system and sums of its own. All lanes wait together.
#pragma once

#include "core/thread_block/schedule.h"
#include "gpu/launch.h"

namespace jax_sla::gpu {

class ThreadBlockTeam {
 public:
  // It needs `sum_bytes` at the start of shared memory.
  __host__ __device__ explicit ThreadBlockTeam(int lane_bits) : lane_bits_(lane_bits) {}

  JAX_SLA_IN_KERNEL int lanes() const { return 1 << lane_bits_; }
  JAX_SLA_IN_KERNEL int lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }

  // No array of one system is too long for 32 bits.
  template <class Body>
  JAX_SLA_IN_KERNEL void for_own(int64_t n, const Body& body) const {
    const uint32_t end = static_cast<uint32_t>(n), step = blockDim.x >> lane_bits_;
    for (uint32_t i = threadIdx.x >> lane_bits_; i < end; i += step) body(i);
  }

  template <class Body>
  JAX_SLA_IN_KERNEL void for_each(int64_t n, const Body& body) const {
    for_own(n, body);
    __syncthreads();
  }

  template <class Body>
  JAX_SLA_IN_KERNEL void single(const Body& body) const {
    if (threadIdx.x >> lane_bits_ == 0) body();
    __syncthreads();
  }

  JAX_SLA_IN_KERNEL bool any(bool holds) const { return __syncthreads_or(holds) != 0; }

  template <class Term>
  JAX_SLA_IN_KERNEL auto sum(int64_t n, const Term& term) const {
    decltype(term(0)) own{};
    for_own(n, [&](int64_t i) { own = own + term(i); });
    return merge(own);
  }

  // Every thread adds the same parts, one from each warp, in the same order.
  template <class T>
  JAX_SLA_IN_KERNEL T merge(T own) const {
    static_assert(sizeof(T) <= kLargestSum);
    const int warp = warp_size(), thread = static_cast<int>(threadIdx.x);
    for (int distance = warp / 2; distance >= lanes(); distance /= 2) {
      own = own + from_partner(own, distance);
    }
    T* parts = reinterpret_cast<T*>(shared_memory) + lane();
    if (thread % warp < lanes()) parts[thread / warp << lane_bits_] = own;
    __syncthreads();
    T total = parts[0];
    for (int k = 1; k < static_cast<int>(blockDim.x) / warp; ++k)
      total = total + parts[k << lane_bits_];
    __syncthreads();
    return total;
  }

 private:
  template <class T>
  JAX_SLA_IN_KERNEL static T from_partner(T value, int distance) {
    struct Words {
      uint32_t each[sizeof(T) / 4];
    } words = __builtin_bit_cast(Words, value);
    for (uint32_t& word : words.each) word = exchange_in_warp(word, distance);
    return __builtin_bit_cast(T, words);
  }

  int lane_bits_;
};

template <class Worker, class Job>
__global__ __launch_bounds__(kMostBlockThreads, 1) void worker_kernel(JAX_SLA_IN_PLACE Job job,
                                                                      ThreadBlockSchedule schedule,
                                                                      char* workspace) {
  const ThreadBlockTeam team(schedule.lane_bits);
  const auto address = [](char* memory) { return reinterpret_cast<uintptr_t>(memory); };
  ThreadBlockMemory memory{
      {address(shared_memory) + schedule.sum_bytes, schedule.near_bytes},
      {address(workspace) + blockIdx.x * schedule.far_bytes, schedule.far_bytes},
      schedule.lane_bits,
      team.lane()};
  Worker(team, job, memory).run(blockIdx.x, gridDim.x);
}

template <template <class, class> class Worker, class Job>
void launch_workers(Stream stream, const Job& job, ThreadBlockSchedule schedule, char* workspace) {
  const Grid grid{static_cast<unsigned>(schedule.blocks), static_cast<unsigned>(schedule.threads),
                  static_cast<size_t>(schedule.sum_bytes + schedule.near_bytes)};
  with_dtype(job.dtype, [&]<class T>() {
    launch(stream, grid, worker_kernel<Worker<T, ThreadBlockTeam>, Job>, job, schedule, workspace);
  });
}

}  // namespace jax_sla::gpu
