// The CPU's handlers for eigenproblems: the filtered iteration, and the measures of a block.
#include <cstring>

#include "calls/options.h"
#include "calls/solve_call.h"
#include "cpu/eigen/job.h"
#include "cpu/eigen/measure_job.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

// Its operands follow those of the iteration, and so do its results.
EarlyCount early_count(const Call& call, const Input& start) {
  const Plan plan(call.table(10));
  const ffi::DataType real = ffi::ToReal(start.element_type());
  const int64_t members = unshared_layout(start).members();
  const bool is_wanted = length_of(call.operand(5)) > 0;
  const int64_t count = is_wanted ? plan.value_count() : 0;
  const EarlyCount early{plan,
                         is_wanted ? checked("A", call.operand(5), start, count) : nullptr,
                         checked("M", call.operand(6), start, count),
                         checked("the shift", call.operand(7), start, 1, real),
                         call.result(3, start, 1, real),
                         static_cast<int32_t*>(call.result(4, start, 1, ffi::S32))};
  std::memset(early.cut, 0, members * ffi::ByteWidth(real));
  std::fill_n(early.count, members, -1);
  return early;
}

// a block, the most steps, numbers, tags, M's values, three arrays for the count, plan, M's
// indices, the count's plan -> a block, values, steps, a cut, its count
void filtered_iteration(const Call& call, const Threads& threads) {
  const Input start = call.operand(0);
  const Plan plan(call.table(8));
  const Structure structure = structure_of(call);
  if (plan.is_dense() || !is_self_adjoint(structure)) {
    throw std::invalid_argument("the factor must be a sparse Hermitian one");
  }
  const OrderedMass mass(plan, call.table(9));
  const int64_t width = call.ranged<int64_t>("width", 2, plan.size());
  const int64_t length = width * plan.size(), mass_count = std::ssize(call.table(9)) / 2;
  const ffi::DataType dtype = start.element_type();
  run_filtered_iteration(
      {plan, structure, dtype_of(start), unshared_layout(start).members(),
       factors_of(call.operand(2), call.operand(3), start, stored_size(plan, structure)), mass,
       checked("M", call.operand(4), start, mass_count), mass_count, width,
       call.ranged<int64_t>("wanted", 1, width - 1), call.attribute<double>("tolerance"),
       checked("the start", start, start, length),
       static_cast<const int32_t*>(checked("the steps", call.operand(1), start, 1, ffi::S32)),
       call.result(0, start, length, dtype), call.result(1, start, width, ffi::ToReal(dtype)),
       static_cast<int32_t*>(call.result(2, start, 1, ffi::S32)), early_count(call, start)},
      threads, workspace_limit());
}

// The operands are x, a second array, is_pair, the values of A and of M, and the rows of both.
MeasureJob measure_job(const Call& call, Measure measure) {
  const Input x = call.operand(0);
  const int64_t width = call.ranged<int64_t>("width", 1), n = length_of(x) / width;
  const auto matrix = [&](size_t k) {
    Lines<TableView> rows;
    view_tables(kLinesTag, call.table(k + 2), rows);
    if (rows.size() != n || !rows.source.empty()) {
      throw std::invalid_argument("the pattern must be sorted, and fit the vectors");
    }
    return SortedMatrices{rows.start, rows.index,
                          checked("values", call.operand(k), x, std::ssize(rows.index))};
  };
  const int64_t second = measure == Measure::kProjection  ? 0
                         : measure == Measure::kResiduals ? width * width
                                                          : width * n;
  const int64_t flags = measure == Measure::kProjection ? 0 : width;
  return {measure,
          dtype_of(x),
          unshared_layout(x).members(),
          n,
          width,
          matrix(3),
          call.table(6).empty() ? SortedMatrices{} : matrix(4),
          checked("x", x, x, width * n),
          checked("an operand", call.operand(1), x, second),
          static_cast<const bool*>(checked("is_pair", call.operand(2), x, flags, ffi::PRED))};
}

// Its results are two arrays in the dtype of x, and some real numbers for each vector.
template <Measure kMeasure>
void measure_block(const Call& call, const Threads& threads) {
  MeasureJob job = measure_job(call, kMeasure);
  const Input x = call.operand(0);
  const ffi::DataType dtype = x.element_type();
  for (size_t k : {0, 1}) job.arrays[k] = call.result(k, x, job.array_length(), dtype);
  job.sizes = call.result(2, x, job.size_count(), ffi::ToReal(dtype));
  run_measures(job, threads, workspace_limit());
}

}  // namespace

std::vector<NamedHandler> eigen_handlers() {
  return {{"jax_sla_filtered_iteration", handler<filtered_iteration>},
          {"jax_sla_block_projection", handler<measure_block<Measure::kProjection>>},
          {"jax_sla_block_residuals", handler<measure_block<Measure::kResiduals>>},
          {"jax_sla_block_corrections", handler<measure_block<Measure::kCorrections>>}};
}

}  // namespace jax_sla
