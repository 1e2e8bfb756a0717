// Where a solve puts its results, whatever the method.
#pragma once

#include "core/status.h"
#include "core/team.h"

namespace jax_sla {

// What a failed system's x holds.
enum class FailureFill : int32_t {
  kNan,
  kLastIterate,
  kNanUnlessZero,  // for derivatives: a zero right-hand side gives zero whatever A is
};

// Buffers for each system of a batch; x has a row for each, and `residual` and `error` are real.
struct Solutions {
  void* x;
  Status* status;
  int32_t* iterations;
  void* residual;
  bool* pivoted;
  void* error;
};

inline namespace JAX_SLA_TARGET {

// In the kernels a status is a real number in each lane.
template <class X>
JAX_SLA_INLINE X status_code(Status status) {
  return splat<X>(static_cast<Float<X>>(status));
}

template <class X>
JAX_SLA_ANYWHERE void store_report(const Solutions& solutions, int64_t system, X status,
                                   int64_t steps, X residual, bool pivoted, X error) {
  solutions.status[system] = static_cast<Status>(static_cast<int>(status));
  solutions.iterations[system] = static_cast<int32_t>(steps);
  static_cast<X*>(solutions.residual)[system] = residual;
  solutions.pivoted[system] = pivoted;
  static_cast<X*>(solutions.error)[system] = error;
}

// Applies `fill` to a failed system whose x holds its last iterate.
template <class Team, class Given, class Array>
JAX_SLA_ANYWHERE void fill_failed(const Team& team, FailureFill fill, Given b, int64_t m, Array x,
                                  int64_t n) {
  using T = std::remove_reference_t<decltype(x[0])>;
  if (fill == FailureFill::kLastIterate) return;
  const bool spared = fill == FailureFill::kNanUnlessZero && peak_of(team, m, b) == 0;
  team.for_each(n, [=](int64_t i) { x[i] = spared ? T{} : T{} * Limits<T>::quiet_NaN(); });
}

// Gives a system that got no solution an x of zero, with the residual and error that go with that.
template <class Team, class Array>
JAX_SLA_ANYWHERE void report_no_solution(const Team& team, const Solutions& solutions,
                                         int64_t system, Status status, bool is_b_zero, Array x,
                                         int64_t n) {
  using T = std::remove_reference_t<decltype(x[0])>;
  set_to_zero(team, n, x);
  team.single([&] {
    static_cast<Real<T>*>(solutions.residual)[system] =
        status == Status::kNonFinite ? Limits<T>::quiet_NaN() : Real<T>(!is_b_zero);
    static_cast<Real<T>*>(solutions.error)[system] = Limits<T>::infinity();
    if (status == Status::kHasNoFactor) solutions.status[system] = Status::kSingular;
    if (status == Status::kNeedsPivoting) solutions.status[system] = Status::kBreakdown;
  });
}

// Applies `fill` after a direct method, where only some statuses come with an iterate.
template <class Team, class Given, class Array>
JAX_SLA_ANYWHERE void report_failure(const Team& team, const Solutions& solutions, FailureFill fill,
                                     int64_t system, Status status, Given b, Array x, int64_t n) {
  if (status != Status::kSingular && status != Status::kBreakdown &&
      status != Status::kIllConditioned) {
    report_no_solution(team, solutions, system, status, peak_of(team, n, b) == 0, x, n);
  }
  fill_failed(team, fill, b, n, x, n);
}

// The same for an x that is a row of its buffer.
template <class Team, class T>
JAX_SLA_ANYWHERE void report_failure(const Team& team, const Solutions& solutions, FailureFill fill,
                                     int64_t system, Status status, const T* b, int64_t n) {
  T* x = static_cast<T*>(solutions.x) + system * n;
  report_failure(team, solutions, fill, system, status, b, x, n);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
