// The dense routines, except the checked solve and its factor, which are in `direct.cc`.
#include "calls/solve_call.h"
#include "cpu/dense/job.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

using enum DenseRoutine;

// Hands out the operands and results of a call in their order, each checked.
class DenseCall {
 public:
  DenseCall(DenseRoutine routine, const Call& call)
      : call_(call),
        first_(call.operand(0)),
        a_(call.operand(next_operand_ = has_right_hand_side(routine))),
        job{routine,
            dtype_of(a_),
            has_right_hand_side(routine) ? call.layout(first_, a_) : unshared_layout(a_),
            size("rows"),
            size("columns"),
            nullptr} {
    job.a = next_operand(job.rows * job.columns, a_.element_type());
  }

  int64_t size(const char* name, int64_t least = 0, int64_t most = INT32_MAX) const {
    return call_.ranged(name, least, most);
  }
  bool option(const char* name) const { return call_.flag(name); }
  int64_t order() const { return std::min(job.rows, job.columns); }
  int64_t square() const { return size("columns", job.rows, job.rows) * job.rows; }

  void take_pivots() { job.pivots = static_cast<int32_t*>(next_operand(job.rows, ffi::S32)); }
  void take_tau() {
    job.reflectors = std::min(length_of(call_.operand(next_operand_)), order());
    job.tau = next_operand(job.reflectors, a_.element_type());
  }
  void take_right_hand_sides(int64_t length) {
    job.b_length = length;
    job.b_count = length > 0 ? length_of(first_) / length : 0;
    job.b = checked("b", first_, first_, length * job.b_count, a_.element_type());
    job.result = result(length * job.b_count);
  }
  void take_report() {
    job.result = result(square());
    job.report = solutions_of(call_, a_, square(), a_.element_type());
    job.failure_fill = failure_fill_of(call_);
  }

  void* result(int64_t length) { return next_result(length, a_.element_type()); }
  int32_t* integers(int64_t length) { return static_cast<int32_t*>(next_result(length, ffi::S32)); }

 private:
  static bool has_right_hand_side(DenseRoutine routine) {
    return routine == kGetrs || routine == kPotrs || routine == kTrtrs || routine == kOrmqr ||
           routine == kHetrs;
  }

  void* next_operand(int64_t length, ffi::DataType dtype) {
    return checked("an operand", call_.operand(next_operand_++), a_, length, dtype);
  }
  void* next_result(int64_t length, ffi::DataType dtype) {
    return call_.result(next_result_++, first_, length, dtype);
  }

  const Call& call_;
  size_t next_operand_ = 0, next_result_ = 0;
  Input first_, a_;

 public:
  DenseJob job;
};

void describe(DenseCall& call) {
  DenseJob& job = call.job;
  const DenseRoutine routine = job.routine;
  const int64_t entries = job.rows * job.columns, side_of_q = job.is_rq ? job.columns : job.rows;
  if (routine == kPotrf || routine == kPotrs || routine == kTrtrs || routine == kHetrf ||
      routine == kHetrs || routine == kCholesky) {
    job.lower = call.option("lower");
  }
  if (routine == kGetrs || routine == kTrtrs) {
    job.transpose = call.option("transpose");
    job.conjugate = call.option("conjugate");
  }
  if (routine == kGetrs || routine == kGetri || routine == kHetrs) call.take_pivots();

  switch (routine) {
    case kGetrf:
    case kHetrf:
      job.result = call.result(routine == kGetrf ? entries : call.square());
      job.new_pivots = call.integers(call.order());
      job.info = call.integers(1);
      return;
    case kGetri:
    case kPotrf:
      job.result = call.result(call.square());
      job.info = call.integers(1);
      return;
    case kGetrs:
    case kPotrs:
    case kTrtrs:
    case kHetrs:
      call.take_right_hand_sides(call.size("columns", job.rows, job.rows));
      if (routine != kTrtrs) return;
      job.unit_diagonal = call.option("unit_diagonal");
      job.info = call.integers(1);
      return;
    case kGeqrf:
      job.result = call.result(entries);
      job.second_result = call.result(call.order());
      return;
    case kOrgqr:
      call.take_tau();
      job.width = call.size("width", job.reflectors, job.rows);
      job.result = call.result(job.rows * job.width);
      return;
    case kOrmqr:
      call.take_tau();
      if (job.reflectors < call.order()) throw std::invalid_argument("tau is too short");
      job.on_the_right = !call.option("left");
      job.adjoint = call.option("adjoint");
      return call.take_right_hand_sides(side_of_q);
    case kQr:
      job.width = call.size("width", call.order(), side_of_q);
      job.result = call.result(job.rows * job.width);
      job.second_result = call.result(job.width * job.columns);
      return;
    case kInv:
    case kCholesky:
      return call.take_report();
  }
}

template <DenseRoutine kRoutine, bool kIsRq = false>
void run(const Call& given, const Threads& threads) {
  DenseCall call(kRoutine, given);
  call.job.is_rq = kIsRq;
  describe(call);
  run_dense(call.job, threads, workspace_limit());
}

}  // namespace

std::vector<NamedHandler> dense_handlers() {
  return {{"jax_sla_getrf", handler<run<kGetrf>>},
          {"jax_sla_getrs", handler<run<kGetrs>>},
          {"jax_sla_getri", handler<run<kGetri>>},
          {"jax_sla_potrf", handler<run<kPotrf>>},
          {"jax_sla_potrs", handler<run<kPotrs>>},
          {"jax_sla_trtrs", handler<run<kTrtrs>>},
          {"jax_sla_geqrf", handler<run<kGeqrf>>},
          {"jax_sla_gerqf", handler<run<kGeqrf, true>>},
          {"jax_sla_orgqr", handler<run<kOrgqr>>},
          {"jax_sla_ormqr", handler<run<kOrmqr>>},
          {"jax_sla_ormrq", handler<run<kOrmqr, true>>},
          {"jax_sla_hetrf", handler<run<kHetrf>>},
          {"jax_sla_hetrs", handler<run<kHetrs>>},
          {"jax_sla_qr", handler<run<kQr>>},
          {"jax_sla_rq", handler<run<kQr, true>>},
          {"jax_sla_dense_inv", handler<run<kInv>>},
          {"jax_sla_dense_cholesky", handler<run<kCholesky>>}};
}

}  // namespace jax_sla
