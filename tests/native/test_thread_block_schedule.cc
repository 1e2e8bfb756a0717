// The launches on real devices' limits. The test doubles have far smaller ones.
#include <doctest/doctest.h>
#include <sys/mman.h>

#include "core/analysis/analyse.h"
#include "core/thread_block/analyse.h"
#include "core/thread_block/schedule.h"

using namespace jax_sla;

namespace {

constexpr DeviceLimits kH100{132, 32, 1024, 227 * 1024}, kMi300{304, 64, 1024, 64 * 1024};

// The plans of a grid, at addresses that the host cannot read, as in a GPU's memory.
class Grid {
 public:
  explicit Grid(int side) {
    std::vector<int32_t> row, column;
    const int n = side * side;
    for (int i = 0; i < n; ++i) {
      for (int j : {i - side, i - 1, i, i + 1, i + side}) {
        const bool is_in_line = j / side == i / side || j % side == i % side;
        if (j >= 0 && j < n && is_in_line) row.push_back(i), column.push_back(j);
      }
    }
    const auto words =
        sparse_plan(row, column, analyse(row, column, n, Freedom::kAnyPivots), false, 1 << 30);
    direct_ = direct_thread_block_plan(Plan(words), row, column, FactorTables::kLevels);
    krylov_ = krylov_thread_block_plan(RowPlan(compress_rows(row, column, n, n, false)));
  }

  ThreadBlockJob job(bool is_direct, int64_t members, DType dtype = DType::kFloat64) const {
    static void* const unreadable =
        mmap(nullptr, 1 << 26, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const FlatThreadBlockPlan& flat = is_direct ? direct_ : krylov_;
    ThreadBlockJob made{
        {{static_cast<int32_t*>(unreadable), flat.words.size()}, flat.outline}, dtype, {}};
    made.layout.members = members;
    return made;
  }

  int64_t bandwidth() const { return job(true, 1).plan.bandwidth; }

 private:
  FlatThreadBlockPlan direct_, krylov_;
};

void check_fits(ThreadBlockSchedule schedule, DeviceLimits device, int64_t workspace) {
  CHECK(schedule.blocks >= 1);
  CHECK(schedule.threads % device.warp == 0);
  CHECK(schedule.threads <= kMostBlockThreads);
  CHECK((1 << schedule.lane_bits) <= device.warp);
  CHECK(schedule.sum_bytes + schedule.near_bytes <= device.shared_bytes);
  CHECK(schedule.blocks * schedule.far_bytes <= workspace);
}

}  // namespace

TEST_CASE("every launch fits its device and the workspace that was asked for") {
  using enum Recurrence;
  using enum PreconditionerKind;
  for (int side : {1, 7, 32, 70}) {
    const Grid grid(side);
    for (int64_t members : {1, 5, 1025, 5000000}) {
      for (DeviceLimits device : {kH100, kMi300}) {
        const ThreadBlockJob direct = grid.job(true, members, DType::kComplex128);
        const int64_t workspace = direct_workspace(direct), band = pivoting_workspace(direct);
        check_fits(direct_schedule(direct, device, workspace), device, workspace);
        check_fits(pivoting_schedule(direct, device, band), device, band);
        CHECK(staged_bytes({direct}).system > 0);

        ThreadBlockJob job = grid.job(false, members);
        for (const auto& [recurrence, kind] :
             {std::pair(kCg, kJacobi), std::pair(kGmres, kBlockJacobi),
              std::pair(kLsmr, kUnitNorms)}) {
          job.options = {recurrence, {kind, 4}, 0, 0, 1, 30};
          const int64_t bytes = krylov_workspace(job);
          check_fits(krylov_schedule(job, device, bytes), device, bytes);
        }
      }
    }
  }
}

TEST_CASE("CG on a medium grid iterates in an H100's shared memory, two blocks to a processor") {
  ThreadBlockJob job = Grid(32).job(false, 4096);
  job.options.preconditioner.kind = PreconditionerKind::kJacobi;
  const ThreadBlockSchedule schedule = krylov_schedule(job, kH100, krylov_workspace(job));
  // The values, the diagonal and four vectors.
  CHECK(schedule.near_bytes >= 8 * (job.plan.entry_count() + 5 * 32 * 32));
  CHECK(2 * (schedule.near_bytes + schedule.sum_bytes + 1024) <= kH100.shared_bytes);
}

TEST_CASE("a large batch fills the lanes and the device") {
  const ThreadBlockJob job = Grid(32).job(true, 65536);
  const ThreadBlockSchedule schedule = direct_schedule(job, kH100, direct_workspace(job));
  CHECK(schedule.lane_bits == 5);
  CHECK(schedule.blocks >= kH100.processors);
}

TEST_CASE("the band of a grid is about as wide as its side") { CHECK(Grid(40).bandwidth() <= 42); }
