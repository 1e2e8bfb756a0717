// A test double of a block of threads that share memory and wait for each other.
//
// Each thread is a coroutine, which runs alone from one barrier to the next. Even blocks take their
// threads in order and odd ones in reverse, so a race gives equal members unequal results.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "runtime.h"

namespace jax_sla::gpu {
alignas(16) __shared__ char shared_memory[2 * doubles::kMostSharedBytes];
}

namespace doubles {
namespace {

constexpr size_t kStackBytes = 1 << 15;

struct Thread {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool has_ended = false;
};

struct Block {
  const std::function<void()>& body;
  std::vector<Thread> threads;
  ucontext_t scheduler{};
  bool votes = false, last_votes = false;
};

thread_local Block* block;

void run_thread() {
  block->body();
  block->threads[threadIdx.x].has_ended = true;
}

}  // namespace

bool wait_for_block(bool vote) {
  if (!expect(block != nullptr, "a kernel without shared memory has a barrier")) return false;
  block->votes |= vote;
  swapcontext(&block->threads[threadIdx.x].context, &block->scheduler);
  return block->last_votes;
}

void run_block(size_t shared_bytes, const std::function<void()>& body) {
  auto& memory = jax_sla::gpu::shared_memory;
  spoil(memory, sizeof memory);
  const unsigned size = blockDim.x;
  Block own{body, std::vector<Thread>(size)};
  block = &own;
  for (Thread& thread : own.threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, kStackBytes};
    thread.context.uc_link = &own.scheduler;
    makecontext(&thread.context, run_thread, 0);
  }

  unsigned ended = 0;
  while (ended == 0) {
    for (unsigned turn = 0; turn < size; ++turn) {
      threadIdx = blockIdx.x % 2 ? size - 1 - turn : turn;
      swapcontext(&own.scheduler, &own.threads[threadIdx.x].context);
      ended += own.threads[threadIdx.x].has_ended;
    }
    own.last_votes = std::exchange(own.votes, false);
  }
  block = nullptr;
  expect(ended == size, "some threads wait at a barrier that others never reach");
  expect(std::all_of(memory + shared_bytes, std::end(memory), [](char c) { return c == '\xff'; }),
         "shared memory was overrun");
}

}  // namespace doubles
