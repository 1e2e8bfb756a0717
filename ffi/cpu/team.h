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
    add_parts(n, &body, run_range<Body>);
  }

  template <class Term>
  auto sum(int64_t n, const Term& term) const {
    return add_parts(n, &term, sum_range<Term>);
  }

  template <class Body>
  void single(const Body& body) const {
    body();
  }

 private:
  struct Range {
    int64_t first, end, step;
  };

  struct Nothing {
    Nothing operator+(Nothing) const { return {}; }
  };

  // The parts are fixed and are added in order, so a sum repeats bit for bit. The solvers have
  // hundreds of loops, and a pointer to the loop lets them share this code.
  template <class Total>
  [[gnu::noinline]] Total add_parts(int64_t n, const void* closure,
                                    Total (*loop)(Range, const void*)) const {
    Interruptible::check();
    is_backwards_ = !is_backwards_;
    const auto run = [&](int64_t begin, int64_t end) {
      return loop(is_backwards_ ? Range{end - 1, begin - 1, -1} : Range{begin, end, 1}, closure);
    };
    if (workers_ == 1) return run(0, n);
    Total total{}, parts[kMostWorkers];
    threads_.for_each(workers_, workers_, [&](int, int64_t part) {
      parts[part] = run(n * part / workers_, n * (part + 1) / workers_);
    });
    for (int part = 0; part < workers_; ++part) total = total + parts[part];
    return total;
  }

  // A local copy of the closure cannot alias the arrays, so its contents stay in registers.
  template <class Body>
  [[gnu::flatten]] static Nothing run_range(Range range, const void* closure) {
    const Body body = *static_cast<const Body*>(closure);
    for (int64_t i = range.first; i != range.end; i += range.step) body(i);
    return {};
  }

  template <class Term>
  [[gnu::flatten]] static auto sum_range(Range range, const void* closure)
      -> decltype(std::declval<const Term&>()(0)) {
    const Term term = *static_cast<const Term*>(closure);
    decltype(term(0)) total{};
    for (int64_t i = range.first; i != range.end; i += range.step) total = total + term(i);
    return total;
  }

  const Threads& threads_;
  int workers_;
  mutable bool is_backwards_ = false;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
