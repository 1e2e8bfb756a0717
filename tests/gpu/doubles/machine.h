// A test double of a GPU, and of the part of XLA that serves one. Its memory is the host's.
//
// Work is queued, and runs only after the handler has returned. A handler that reads a result
// early, or queues a pointer to its own stack, therefore fails as it would on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

namespace doubles {

struct Queue;  // a stream

// Unless `holds`, fails the XLA call that is in progress.
bool expect(bool holds, const std::string& otherwise);

// Logs a call, and says whether the test wants it to fail.
bool is_sabotaged(const std::string& call);

void enqueue(Queue* stream, std::function<void()> work);
int current_device();
void note_launch(int blocks);
void count_new_handle();
void count_live_objects(int change);  // of the sparse libraries
bool has_real_threads();

// Tests of huge batches ask that only the first and last member of each call be computed.
bool computes(int member, int count);

// Whether potrf returns a wrong factor and reports success, in a version that is not known to.
bool corrupts_factors();

// Whether the libraries are old ones, with every fault that has been reported of them.
bool has_faults();

enum class Access { kRead, kWrite, kScratch };

// Whether this range lies within one operand, result or block of scratch, as `access` allows.
bool is_on_device(const void* data, size_t bytes, Access access);

template <class T>
bool expect_on_device(const T* data, int64_t count, Access access, const std::string& what) {
  return expect(count == 0 || is_on_device(data, count * sizeof(T), access),
                what + " is not in device memory that it may use");
}

// Fills with NaN, or with -1.
template <class T>
void fill_with_nan(T* data, int64_t count) {
  std::memset(static_cast<void*>(data), 0xff, count * sizeof(T));
}

// A LAPACK or BLAS routine, such as "dgetrf".
void* host_routine(const std::string& name);

struct Handle {
  int device = current_device();
  Queue* stream = nullptr;

  void enqueue(std::function<void()> work) const {
    expect(device == current_device(), "a handle is used on another device");
    doubles::enqueue(stream, std::move(work));
  }
};

}  // namespace doubles
