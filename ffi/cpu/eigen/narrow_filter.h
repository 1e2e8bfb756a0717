// Filters a block in double precision, by solves in single precision, which read half as much.
//
// For a Ritz pair with T x = theta x + r, write p_k(T) x = p_k(theta) x + z_k. Chebyshev's
// recurrence then becomes z_{k+1} = 2 ((T - centre) z_k + p_k(theta) r) / radius - z_{k-1}. Only z
// meets the narrow solves, so their errors shrink with the residual, and do not limit the accuracy.
#pragma once

#include <cstring>
#include <utility>

#include "core/interrupt.h"
#include "cpu/direct/single/sweeps.h"
#include "cpu/eigen/block.h"
#include "cpu/eigen/mass_rows.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// For a real Cholesky factor. Its functions take one pack of a block.
class NarrowFilter {
  using V = Blocks<double>::V;
  static constexpr int kWidth = Blocks<double>::kWidth;
  using Narrow = Pack<float, kWidth>;
  using Whole = Pack<double, kWidth>;

 public:
  // The solves with a smaller factor wait for their chains of sums, not for memory, and gain
  // nothing.
  static bool suits(const FilterJob& job) {
    return job.structure == Structure::kPositiveDefinite && job.plan.triangle_size() >= (1 << 19);
  }

  NarrowFilter(const FilterJob& job, const Threads& threads, int workers)
      : job_(job),
        n_(job.plan.size()),
        size_(factor_size(job.plan, job.structure)),
        team_(threads, workers),
        factor_(arena_.take<float>(size_)),
        mass_(arena_.take<float>(std::ssize(job.mass.index))),
        sweeps_(job.plan, job.structure, factor_, threads, workers) {
    for (Narrow** pack : {&r_, &z_, &older_, &image_}) *pack = arena_.take<Narrow>(n_);
  }

  // Rounds the matrices, and returns whether they still take x close to its image.
  [[gnu::noinline]] bool load(const double* factor, const double* mass, const V* x,
                              const V* image) {
    round(factor, size_, factor_), round(mass, std::ssize(job_.mass.index), mass_);
    team_.for_each(n_, [=, z = z_](int64_t i) { z[i] = narrowed(x[i]); });
    multiply_by_mass(), sweeps_.solve(image_, false);
    const auto square = [](V pack) { return pack * pack; };
    const V errors = team_.sum(
        n_, [=, found = image_](int64_t i) { return square(widened(found[i]) - image[i]); });
    const V sizes = team_.sum(n_, [=](int64_t i) { return square(image[i]); });
    for (int j = 0; j < kWidth; ++j) {
      if (!(errors[j] <= kMostError * kMostError * sizes[j])) return false;
    }
    return true;
  }

  // x <- p(T) x, for Ritz vectors with these values and images.
  [[gnu::noinline]] void apply(Filter filter, const double* values, const V* image, V* x) {
    V theta{}, one{};
    for (int j = 0; j < kWidth; ++j) {
      Blocks<double>::set(theta, j, values[j]), Blocks<double>::set(one, j, 1);
    }
    const V mapped = (theta - one * filter.centre) * (1 / filter.radius);
    const float centre = static_cast<float>(filter.centre);
    const float gain = static_cast<float>(1 / filter.radius);
    team_.for_each(n_, [=, r = r_, z = z_, older = older_](int64_t i) {
      r[i] = narrowed(image[i] - x[i] * theta), z[i] = r[i] * gain, older[i] = Narrow{};
    });
    V p = mapped, older_p = one;
    for (int degree = 2; degree <= filter.degree; ++degree) {
      Interruptible::check();
      if (degree == 2 || !job_.mass.is_diagonal) multiply_by_mass();
      sweeps_.solve(image_, false);
      team_.for_each(n_, [=, r = r_, z = z_, older = older_, found = image_, share = narrowed(p),
                          mass = job_.mass.is_diagonal ? mass_ : nullptr](int64_t i) {
        const Narrow next = (found[i] - z[i] * centre + r[i] * share) * (2 * gain) - older[i];
        older[i] = next;
        if (mass) found[i] = next * mass[i];  // which saves the next step a pass
      });
      std::swap(z_, older_);
      older_p = std::exchange(p, mapped * p * 2.0 - older_p);
    }
    team_.for_each(n_, [=, z = z_](int64_t i) { x[i] = x[i] * p + widened(z[i]); });
  }

 private:
  // A filter can shrink the residuals only by about the error of its solves.
  static constexpr double kMostError = 1e-3;

  JAX_SLA_INLINE static Narrow narrowed(const V& pack) {
    Whole whole;
    std::memcpy(&whole, static_cast<const void*>(&pack), sizeof whole);
    return __builtin_convertvector(whole, Narrow);
  }
  JAX_SLA_INLINE static V widened(Narrow pack) {
    const Whole whole = __builtin_convertvector(pack, Whole);
    V result;
    std::memcpy(static_cast<void*>(&result), &whole, sizeof whole);
    return result;
  }

  void round(const double* from, int64_t count, float* to) const {
    team_.for_each(count / kWidth, [=](int64_t i) {
      Whole whole;
      std::memcpy(&whole, from + i * kWidth, sizeof whole);
      const Narrow pack = __builtin_convertvector(whole, Narrow);
      std::memcpy(to + i * kWidth, &pack, sizeof pack);
    });
    for (int64_t k = count - count % kWidth; k < count; ++k) to[k] = static_cast<float>(from[k]);
  }

  // image <- M z
  void multiply_by_mass() const {
    team_.for_each(
        n_, [to = image_, row = mass_rows(job_.mass, mass_, z_)](int64_t i) { to[i] = row(i); });
  }

  const FilterJob& job_;
  int64_t n_, size_;
  RowTeam<double, false> team_;
  Arena arena_;
  float *factor_, *mass_;
  Sweeps<float, Narrow> sweeps_;
  Narrow *r_, *z_, *older_, *image_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
