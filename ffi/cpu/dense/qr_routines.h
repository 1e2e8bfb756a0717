// The QR and RQ routines. If J reverses the order, the RQ factorisation of A is the QR of J A^H J.
#pragma once

#include "core/dense/householder.h"
#include "cpu/dense/group.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The working matrix, of which the kernels see the QR factorisation.
template <class P>
class Reflectors {
 public:
  Reflectors(const DenseJob& job, Arena& arena, int64_t other_columns = 0)
      : job_(job),
        columns_(job.is_rq ? job.rows : job.columns),
        whole_(new_matrix<P>(arena, job.is_rq ? job.columns : job.rows,
                             std::max(columns_, job.width))),
        tau_(arena.take<P>(whole_.order())),
        scratch_(take_scratch<P>(arena, whole_.rows, std::max(whole_.columns, other_columns))) {}

  View<P> matrix() const { return whole_.strip(0, columns_); }
  View<P> as_given(const View<P>& a) const { return job_.is_rq ? a.reversed().transposed() : a; }
  View<P> given_tau(int64_t count) const { return as_given({tau_, count, 1, 1, count}); }

  void load(const Group<P>& group) const {
    group.load(job_.a, as_given(matrix()));
    conjugate_if(job_.is_rq, matrix());
    if (job_.tau) group.load(job_.tau, given_tau(job_.reflectors));
  }
  void factor() const { factor_qr(matrix(), tau_, scratch_); }
  void apply(bool adjoint, const View<P>& c) const {
    apply_q(matrix(), tau_, adjoint, c, scratch_);
  }

  // Overwrites the reflectors.
  View<P> q(int64_t count) const {
    form_q(whole_.strip(0, job_.width), tau_, count, scratch_);
    return as_given(whole_.strip(0, job_.width));
  }

 private:
  const DenseJob& job_;
  int64_t columns_;
  View<P> whole_;
  P* tau_;
  std::span<P> scratch_;
};

template <class P>
Task<P> geqrf(const DenseJob& job, Arena& arena) {
  return [&job, work = Reflectors<P>(job, arena)](const Group<P>& group) {
    work.load(group);
    work.factor();
    group.store(work.as_given(work.matrix()), job.result, {.conjugated = job.is_rq});
    group.store(work.given_tau(work.matrix().order()), job.second_result);
  };
}

template <class P>
Task<P> orgqr(const DenseJob& job, Arena& arena) {
  return [&job, work = Reflectors<P>(job, arena)](const Group<P>& group) {
    work.load(group);
    group.store(work.q(job.reflectors), job.result);
  };
}

// c Q is (Q^H c^H)^H, and the Q of an RQ factorisation is J Q^H J.
template <class P>
Task<P> ormqr(const DenseJob& job, const DenseSchedule& schedule, Arena& arena) {
  const RightHandSides<P> sides(job, schedule, arena);
  const Reflectors<P> work(job, arena, sides.most_columns());
  return [=, &job](const Group<P>& group) {
    work.load(group);
    work.apply(job.adjoint ^ job.on_the_right ^ job.is_rq, sides.load(group, job.on_the_right));
    sides.store(group, {.conjugated = job.on_the_right});
  };
}

template <class P>
Mask<P> has_non_finite(const View<P> a) {
  Real<P> tainted{};
  for (int64_t j = 0; j < a.columns; ++j) {
    Real<Wide<P>> column{};
    sweep<P>(0, a.rows, [&](auto at) { column += taint(at(a.from(0, j).data)); });
    tainted += total<Real<P>>(column);
  }
  return tainted != 0;
}

template <class P>
Task<P> qr(const DenseJob& job, Arena& arena) {
  return [&job, work = Reflectors<P>(job, arena)](const Group<P>& group) {
    const View<P> a = work.matrix();
    work.load(group);
    const Finish<P> whole{has_non_finite(a), job.is_rq};
    work.factor();
    Finish<P> upper = whole;
    upper.lowest = job.is_rq ? job.width - a.columns : 0;
    group.store(work.as_given(a.block(0, 0, job.width, a.columns)),
                job.is_rq ? job.result : job.second_result, upper);
    group.store(work.q(a.order()), job.is_rq ? job.second_result : job.result, whole);
  };
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
