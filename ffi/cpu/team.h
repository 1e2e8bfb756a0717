// The team of `core/team.h` on a CPU. One thread runs the scalar code, and calls in helpers for
// the loops of a large system.
#pragma once

#include "core/team.h"
#include "cpu/threads.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

class CpuTeam {
 public:
  static constexpr int kMostWorkers = 32;

  CpuTeam(const Threads& threads, int workers) : threads_(threads), workers_(workers) {}

  template <class Body>
  void for_each(int64_t n, const Body& body) const {
    in_parts(n, [&](int, int64_t begin, int64_t end) { run_range(begin, end, body); });
  }

  // The parts are fixed and are added in order, so a sum repeats bit for bit.
  template <class Term>
  auto sum(int64_t n, const Term& term) const {
    decltype(term(0)) total{}, parts[kMostWorkers];
    in_parts(n, [&](int part, int64_t begin, int64_t end) {
      parts[part] = sum_range(begin, end, term);
    });
    for (int part = 0; part < workers_; ++part) total = total + parts[part];
    return total;
  }

  template <class Body>
  void single(const Body& body) const {
    body();
  }

 private:
  template <class Part>
  void in_parts(int64_t n, const Part& run) const {
    if (workers_ == 1) return run(0, 0, n);
    threads_.for_each(workers_, workers_, [&](int, int64_t part) {
      run(static_cast<int>(part), n * part / workers_, n * (part + 1) / workers_);
    });
  }

  // A local copy of the closure cannot alias the arrays, so its contents stay in registers.
  template <class Body>
  [[gnu::noinline, gnu::flatten]] static void run_range(int64_t i, int64_t end, const Body& given) {
    for (const Body body = given; i < end; ++i) body(i);
  }

  template <class Term>
  [[gnu::noinline, gnu::flatten]] static auto sum_range(int64_t i, int64_t end, const Term& given) {
    decltype(given(0)) total{};
    for (const Term term = given; i < end; ++i) total = total + term(i);
    return total;
  }

  const Threads& threads_;
  int workers_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
