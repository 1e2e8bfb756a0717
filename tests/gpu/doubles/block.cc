// A test double of thread blocks, whose threads share memory and wait for each other.
//
// By default each thread is a coroutine, which runs alone from one barrier to the next. Even blocks
// take their threads in order and odd ones in reverse, so a race gives equal members unequal
// results. On request they are real threads, which ThreadSanitizer can watch.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <barrier>
#include <cfenv>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime.h"

namespace jax_sla::gpu {
alignas(16) char shared_memory[doubles::kDeviceSharedBytes + doubles::kSharedGuardBytes];
}

namespace doubles {
namespace {

using Body = std::function<void()>;

// The one block that is running. Two sets of words take turns, so an exchange needs one barrier.
std::mutex one_at_a_time;
const Body* body;
std::function<void()> wait;
struct {
  uint32_t words[2];
  int turn;
} slots[1024];

const uint32_t& word_of(unsigned thread, int turn) { return slots[thread].words[turn]; }

int publish(uint32_t word) {
  auto& own = slots[threadIdx.x];
  own.words[own.turn ^= 1] = word;
  wait_for_block();
  return own.turn;
}

// They last, and switch by long jumps, because each call on a ucontext is a system call.
class Coroutine {
 public:
  bool has_ended = true;

  Coroutine() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack_.get(), 0, kStackBytes};
    makecontext(&context, loop, 0);
    running_ = this;
    if (sigsetjmp(scheduler_, 0) == 0) setcontext(&context);
  }

  void resume() {
    running_ = this;
    if (sigsetjmp(scheduler_, 0) == 0) siglongjmp(place_, 1);
  }

  static void yield() {
    if (sigsetjmp(running_->place_, 0) == 0) siglongjmp(scheduler_, 1);
  }

 private:
  static constexpr size_t kStackBytes = 1 << 17;

  static void loop() {
    while (true) {
      yield();
      running_->has_ended = false;
      (*body)();
      running_->has_ended = true;
    }
  }

  static inline Coroutine* running_;
  static inline sigjmp_buf scheduler_;
  std::unique_ptr<char[]> stack_{new char[kStackBytes]};
  sigjmp_buf place_;
};

void run_as_coroutines() {
  static std::deque<Coroutine> threads;
  const unsigned size = blockDim.x;
  while (threads.size() < size) threads.emplace_back();
  wait = Coroutine::yield;
  unsigned ended = 0;
  while (ended == 0) {
    for (unsigned turn = 0; turn < size; ++turn) {
      threadIdx = blockIdx.x % 2 ? size - 1 - turn : turn;
      threads[threadIdx.x].resume();
      ended += threads[threadIdx.x].has_ended;
    }
  }
  if (!expect(ended == size, "some threads wait at a barrier that others never reach"))
    threads.clear();
}

void run_as_threads() {
  std::barrier<> barrier(blockDim.x);
  wait = [&] { barrier.arrive_and_wait(); };
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    threads.emplace_back([thread, grid = gridDim, block = blockDim, index = blockIdx] {
      gridDim = grid, blockDim = block, blockIdx = index, threadIdx = thread;
      (*body)();
    });
  }
}

}  // namespace

void wait_for_block() { wait(); }

bool vote_in_block(bool vote) {
  const int turn = publish(vote);
  bool any = false;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) any |= word_of(thread, turn);
  return any;
}

uint32_t exchange(uint32_t word, int bits) {
  const int turn = publish(word);
  return bits < warpSize ? word_of(threadIdx.x ^ bits, turn) : word;
}

void run_block(size_t shared_bytes, const Body& kernel) {
  const std::lock_guard lock(one_at_a_time);
  char* const guard = jax_sla::gpu::shared_memory + shared_bytes;
  fill_with_nan(jax_sla::gpu::shared_memory, shared_bytes + kSharedGuardBytes);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) slots[thread].turn = 0;
  body = &kernel;
  std::fenv_t of_xla;  // which flushes subnormal numbers, as a GPU does not
  std::fegetenv(&of_xla), std::fesetenv(FE_DFL_ENV);
  has_real_threads() ? run_as_threads() : run_as_coroutines();
  std::fesetenv(&of_xla);
  wait = nullptr;
  expect(std::all_of(guard, guard + kSharedGuardBytes, [](char c) { return c == '\xff'; }),
         "shared memory was overrun");
}

}  // namespace doubles
