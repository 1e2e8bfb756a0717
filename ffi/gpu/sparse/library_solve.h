// Queues the solves of the vendor's library, and the stages of the checks between them.
#pragma once

#include <optional>

#include "gpu/sparse/kernels.h"
#include "gpu/sparse/library.h"

namespace jax_sla::gpu {

// A fixed number of steps is queued, since the host never learns whether they are needed. Setting
// noise in x to zero takes three, and measuring the noise takes one.
inline constexpr int kRefinements = 4;
// For one call of the library, which may count members in 16 bits and their numbers in 32.
inline constexpr int64_t kMostMembers = 1 << 15, kMostNumbers = 1 << 28;

class LibrarySolve {
 public:
  LibrarySolve(Device& device, DeviceLimits limits, StagedJob job, uint64_t pattern)
      : stream_(device.stream()),
        limits_(limits),
        job_(with_scratch(device, job)),
        factor_(library_factor(device, job_, pattern)) {}

  // Transposed solves are grouped, because a library that lacks them factors again at each change.
  void run() {
    run(Stage::kLoad);
    solve(true);
    run(Stage::kTakeSigns);
    if (job_.transpose) solve_systems(), run(Stage::kRepeatSigns);
    solve(false);
    run(Stage::kMeasureProbe);
    if (!job_.transpose) solve_systems();
    run(Stage::kFinish);
  }

 private:
  static StagedJob with_scratch(Device& device, StagedJob job) {
    const int64_t systems = job.members * job.layout.columns, bytes = number_bytes(job.dtype);
    const auto region = [&](int64_t count, int64_t each) {
      return Region{reinterpret_cast<uintptr_t>(device.scratch<char>(count * each)), each};
    };
    const StagedBytes kept = staged_bytes(job);
    job.of_members = region(job.members, kept.member);
    job.of_systems = region(systems, kept.system);
    job.matrices = device.scratch<char>(job.members * job.plan.entry_count() * bytes);
    char* vectors = device.scratch<char>(systems * job.plan.size() * bytes);
    set_to_zero(device.stream(), vectors, systems * job.plan.size() * bytes);
    job.vectors = vectors;
    return job;
  }

  void run(Stage stage) {
    job_.stage = stage;
    launch_stage(stream_, job_, plain_schedule(job_, limits_, job_.tasks()));
  }

  void solve_systems() {
    run(Stage::kBegin);
    solve(job_.transpose);
    run(Stage::kCheck);
    for (job_.step = 1; job_.step <= kRefinements; ++job_.step) {
      solve(job_.transpose);
      run(Stage::kRefine);
    }
  }

  // A library that has no transposed solve factors the transposes instead.
  void solve(bool transpose) {
    const bool is_general = job_.structure == Structure::kGeneral;
    const bool conjugates = transpose && is_complex(job_.dtype) && is_self_adjoint(job_.structure);
    job_.mirrored = transpose && is_general && !factor_->can_transpose();
    if (holds_mirrored_ != job_.mirrored) {
      run(Stage::kHandOver);
      factor_->factor();
      holds_mirrored_ = job_.mirrored;
    }
    if (conjugates) run(Stage::kConjugate);
    factor_->solve(transpose && is_general && !job_.mirrored);
    if (conjugates) run(Stage::kConjugate);
  }

  Stream stream_;
  DeviceLimits limits_;
  StagedJob job_;
  std::unique_ptr<LibraryFactor> factor_;
  std::optional<bool> holds_mirrored_;
};

// Queues a checked direct solve. `pattern` is a hash of the job's plan, and `factor_size` estimates
// the numbers in one member's factor.
inline void solve_by_library(Device& device, const ThreadBlockJob& job, uint64_t pattern,
                             int64_t factor_size) {
  const DeviceLimits limits = device_limits();
  const int64_t members = job.layout.members,
                each = factor_size + job.layout.columns * job.plan.size();
  const int64_t most = std::clamp<int64_t>(kMostNumbers / each, 1, kMostMembers);
  StagedJob part{job};
  for (; part.first_member < members; part.first_member += most) {
    part.members = std::min(most, members - part.first_member);
    const auto attempt = [&] { LibrarySolve(device, limits, part, pattern).run(); };
    try {
      device.with_own_scratch(attempt);
    } catch (const LibraryOutOfMemory&) {
      forget_analyses();
      device.with_own_scratch(attempt);
    }
  }
  const int64_t bytes = pivoting_workspace(job);
  launch_pivoting(device.stream(), job, pivoting_schedule(job, limits, bytes),
                  device.scratch<char>(bytes));
}

}  // namespace jax_sla::gpu
