// The sparse factorisation of the vendor's library: `cudss.cc` or `csrrf.cc`. Nothing is checked.
#pragma once

#include <memory>

#include "core/thread_block/stages.h"
#include "gpu/device.h"

namespace jax_sla::gpu {

struct LibraryOutOfMemory : VendorError {
  using VendorError::VendorError;
};

// Frees the analyses that this device has kept, and the factors in them.
void forget_analyses();

// Of the `matrices` of a staged job. Each call only queues its work, but for an analysis.
class LibraryFactor {
 public:
  virtual ~LibraryFactor() = default;

  virtual bool can_transpose() const = 0;
  virtual void factor() = 0;
  // Overwrites the job's `vectors`.
  virtual void solve(bool transpose) = 0;
};

// `pattern` is a hash of the job's plan. The device and the job must outlive the result.
std::unique_ptr<LibraryFactor> library_factor(Device& device, const StagedJob& job,
                                              uint64_t pattern);

}  // namespace jax_sla::gpu
