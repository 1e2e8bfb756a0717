// Kernels in which a team of threads works on one member of a batch, in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "gpu/launch.h"

namespace jax_sla::gpu {

// One thread's view of its team. A thread block holds several teams, and a barrier involves them
// all. So every thread must make the same calls that wait, whatever its data. The values that they
// exchange are no larger than a T.
template <class T>
class Team {
 public:
  const int size, lane;
  const bool is_spare;  // pads the grid: it repeats the last member, and must store nothing
  const int64_t member;

  __device__ Team(int64_t members, int threads, int numbers)
      : size(threads),
        lane(static_cast<int>(threadIdx.x % threads)),
        is_spare(position(threads) >= members),
        member(is_spare ? members - 1 : position(threads)),
        slots_(reinterpret_cast<T*>(shared_memory) + threadIdx.x / threads * numbers) {}

  // The team's own shared memory. Not cleared.
  __device__ T* memory() const { return slots_ + 2 * size; }

  __device__ void wait() const { __syncthreads(); }

  // Whether this holds anywhere in the thread block, so that all can leave a loop together.
  __device__ bool any_in_thread_block(bool holds) const { return __syncthreads_or(holds) != 0; }

  // Returns each lane's value, valid until the next call. Two slots take turns, to save a barrier.
  template <class V>
  __device__ const V* share(V value) {
    static_assert(sizeof(V) <= sizeof(T));
    turn_ = size - turn_;
    V* values = reinterpret_cast<V*>(slots_ + turn_);
    values[lane] = value;
    wait();
    return values;
  }

  // The largest of the lanes' sizes. It ignores NaN.
  template <class R>
  __device__ R peak(R value) {
    const R* values = share(value);
    R largest = 0;
    for (int i = 0; i < size; ++i) largest = values[i] > largest ? values[i] : largest;
    return largest;
  }

  template <class R>
  __device__ R sum(R value) {
    const R* values = share(value);
    R total = 0;
    for (int i = 0; i < size; ++i) total += values[i];
    return total;
  }

  __device__ bool all(bool holds) { return sum(int{holds}) == size; }

 private:
  __device__ static int64_t position(int threads) {
    return int64_t{blockIdx.x} * (blockDim.x / threads) + threadIdx.x / threads;
  }

  T* slots_;
  int turn_ = 0;
};

template <class T, class Body>
__global__ void team_kernel(int64_t members, int threads, int numbers, Body body) {
  Team<T> team(members, threads, numbers);
  body(team);
}

// Queues body(team) for each member, with so many threads and so many numbers of memory.
template <class T, class Body>
void for_each_team(Stream stream, int members, int threads, int64_t memory, Body body) {
  constexpr int64_t kThreads = 128;
  const int64_t numbers = memory + 2 * int64_t{threads}, bytes = numbers * int64_t{sizeof(T)};
  const int64_t teams = std::min({kThreads / threads, kMostSharedBytes / bytes, int64_t{members}});
  if (teams == 0) throw std::invalid_argument("a matrix is too large for shared memory");
  const Grid grid{static_cast<unsigned>((members + teams - 1) / teams),
                  static_cast<unsigned>(teams * threads), static_cast<size_t>(teams * bytes)};
  launch(stream, grid, team_kernel<T, Body>, int64_t{members}, threads, static_cast<int>(numbers),
         body);
}

}  // namespace jax_sla::gpu
