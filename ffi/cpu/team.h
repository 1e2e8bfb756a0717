// The team of `core/team.h` on a CPU. One thread runs the scalar code, and calls in helpers for
// the loops of a large system. Loops run forwards and backwards in turn, so that each starts on
// what the last has left in the cache. Start each solve with a fresh copy, for the same rounding.
#pragma once

#include "core/interrupt.h"
#include "core/team.h"
#include "cpu/threads.h"

namespace jax_sla::inline JAX_SLA_TARGET {

class CpuTeam {
 public:
  static constexpr int kMostWorkers = 32;

  CpuTeam(const Threads& threads, int workers) : threads_(threads), workers_(workers) {}

  template <class Body>
  void for_each(int64_t n, const Body& body) const {
    in_parts(n, [&](int, Range range) { run_range(range, body); });
  }

  // The parts are fixed and are added in order, so a sum repeats bit for bit.
  template <class Term>
  auto sum(int64_t n, const Term& term) const {
    decltype(term(0)) total{}, parts[kMostWorkers];
    in_parts(n, [&](int part, Range range) { parts[part] = sum_range(range, term); });
    for (int part = 0; part < workers_; ++part) total = total + parts[part];
    return total;
  }

  template <class Body>
  void single(const Body& body) const {
    body();
  }

 private:
  struct Range {
    int64_t first, end, step;
  };

  template <class Part>
  void in_parts(int64_t n, const Part& run) const {
    Interruptible::check();
    is_backwards_ = !is_backwards_;
    const auto run_part = [&](int, int64_t part) {
      const int64_t begin = n * part / workers_, end = n * (part + 1) / workers_;
      run(static_cast<int>(part),
          is_backwards_ ? Range{end - 1, begin - 1, -1} : Range{begin, end, 1});
    };
    workers_ == 1 ? run_part(0, 0) : threads_.for_each(workers_, workers_, run_part);
  }

  // A local copy of the closure cannot alias the arrays, so its contents stay in registers.
  template <class Body>
  [[gnu::noinline, gnu::flatten]] static void run_range(Range range, const Body& given) {
    const Body body = given;
    for (int64_t i = range.first; i != range.end; i += range.step) body(i);
  }

  template <class Term>
  [[gnu::noinline, gnu::flatten]] static auto sum_range(Range range, const Term& given) {
    decltype(given(0)) total{};
    const Term term = given;
    for (int64_t i = range.first; i != range.end; i += range.step) total = total + term(i);
    return total;
  }

  const Threads& threads_;
  int workers_;
  mutable bool is_backwards_ = false;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
