// The sparse factorisation of the vendor's library: `cudss.cc` or `csrrf.cc`. Nothing is checked.
#pragma once

#include <memory>

#include "core/thread_block/stages.h"
#include "gpu/device.h"
#include "gpu/loan.h"

namespace jax_sla::gpu {

struct LibraryOutOfMemory : VendorError {
  using VendorError::VendorError;
};

// All that a library's analysis depends on. It also stays with one stream, since work that is still
// queued may use its memory.
struct AnalysisKey {
  Stream stream;
  uint64_t pattern;
  DType dtype;
  Structure structure;
  int64_t members, columns;
  const void* tables = nullptr;  // if the library remembers where they are

  bool operator==(const AnalysisKey&) const = default;
};

template <class Analysis>
using CachedAnalysis = Loan<AnalysisKey, Analysis, /*kMostKept=*/4, /*kSurvivesFailure=*/false>;

// Frees the analyses that this device has kept, and the factors in them.
void forget_analyses();

// The factors of a staged job's `matrices`. Each call only queues its work, except for an analysis.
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

// Only with ROCm: why rocSOLVER's sparse routines cannot run, or else nothing. It opens the device.
std::string csrrf_obstacle();

// Only with CUDA: takes cuDSS's functions from `find(name)`, and returns its version or throws
// std::invalid_argument for an unknown one. No solve with cuDSS may be running.
std::string use_cudss(const std::function<void*(const char*)>& find);

}  // namespace jax_sla::gpu
