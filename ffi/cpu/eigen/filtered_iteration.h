// One worker's subspace iteration. It stays in the factor's own order and scaling throughout.
#pragma once

#include <optional>

#include "core/direct/stored_scales.h"
#include "cpu/direct/single/sweeps.h"
#include "cpu/eigen/block.h"
#include "cpu/eigen/job.h"
#include "cpu/eigen/mass_rows.h"
#include "cpu/eigen/narrow_filter.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class FilteredIteration {
  using X = Real<T>;
  using V = typename Blocks<T>::V;
  static constexpr int kWidth = Blocks<T>::kWidth;

 public:
  FilteredIteration(const FilterJob& job, const Threads& threads, int workers)
      : job_(job),
        threads_(threads),
        workers_(workers),
        n_(job.plan.size()),
        blocks_(n_, job.width, threads, workers),
        theta_(blocks_.width()),
        residuals_(blocks_.width()),
        g_(blocks_.width() * blocks_.width()),
        h_(g_),
        y_(g_),
        scale_(arena_.take<X>(n_)),
        mass_(arena_.take<T>(std::ssize(job.mass.index))) {
    for (V** block : {&x_, &image_, &spare_}) *block = arena_.take<V>(blocks_.packs * n_);
  }

  void run(int64_t member) {
    const T* start = static_cast<const T*>(job_.start) + member * job_.width * n_;
    T* vectors = static_cast<T*>(job_.vectors) + member * job_.width * n_;
    X* values = static_cast<X*>(job_.values) + member * job_.width;
    steps_ = 0;
    if (job_.most_steps[member] > 0 && load(member) && iterate(start, job_.most_steps[member])) {
      write(vectors);
      std::copy_n(theta_.begin(), job_.width, values);
    } else {
      std::copy_n(start, job_.width * n_, vectors);
      std::fill_n(values, job_.width, X{});
    }
    job_.steps[member] = steps_;
  }

 private:
  // The factor is that of S B S, so M is scaled in the same way. Returns whether it can be used.
  [[gnu::noinline]] bool load(int64_t member) {
    const FactorTag tag = job_.factors.tags[member];
    if (tag.layout != layout_for(job_.plan) || tag.status != Status::kSuccess) return false;
    factor_ = static_cast<const T*>(job_.factors.numbers) + member * job_.factors.stride;
    const T* stored = factor_ + factor_size(job_.plan, job_.structure) + StoredFactors::kEstimates;
    for (int64_t i = 0; i < n_; ++i) {
      if (real_part(stored[i]) == 0) return false;
      scale_[job_.plan.row_position[i]] = StoredScale<X>::unpacked(real_part(stored[i])).scale;
    }
    const OrderedMass& m = job_.mass;
    const T* given = static_cast<const T*>(job_.mass_values) + member * job_.mass_count;
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t k = m.start[i]; k < m.start[i + 1]; ++k) {
        const T value = m.source[k] < 0 ? from_real<T>(1) : given[m.source[k]];
        mass_[k] = value * (scale_[i] * scale_[m.index[k]]);
      }
    }
    return true;
  }

  bool iterate(const T* start, int most_steps) {
    read(start);
    is_narrow_.reset();
    FilterChoice choice(job_, Limits<T>::epsilon());
    bool is_sound = true;
    Filter filter{};
    const auto choose = [&] {
      is_sound = find_ritz_pairs();
      filter = is_sound ? choice.next(theta_, residuals_) : Filter{};
      filter.degree = std::min(filter.degree, most_steps - steps_);
    };
    const auto go_on = [&](bool stops_at_cut) {
      for (; filter.degree > 0 && !(stops_at_cut && choice.cut()); choose()) {
        if (!apply_narrowly(filter)) apply(filter);
      }
    };
    choose();
    go_on(job_.early.suits(job_));
    if (filter.degree > 0) beside_count(*choice.cut(), [&] { go_on(false); });
    return is_sound;
  }

  // The thread that counts takes its share of the rows again when it is done.
  void beside_count(double cut, const std::function<void()>& work) const {
    threads_.for_each(std::min(workers_, 2), 2, [&](int, int64_t task) {
      task == 0 ? work() : job_.early.make(job_.dtype, cut, workspace_limit());
    });
  }

  // Lanes that the caller's block leaves free get vectors of their own, which speed the others up.
  [[gnu::noinline]] void read(const T* start) {
    blocks_.read(start, job_.width, spare_);
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      const int given = static_cast<int>(smaller<int64_t>(job_.width - a * kWidth, kWidth));
      blocks_.team.for_each(n_, [=, this](int64_t i) {
        const int64_t row = job_.plan.row_position[i];
        V& pack = x_[a * n_ + row] = spare_[a * n_ + i] * invert_power(scale_[row]);
        for (int j = given; j < kWidth; ++j) {
          Blocks<T>::set(pack, j, from_real<T>(irregular<T>(i * kWidth + j) - X{0.5}));
        }
      });
    }
  }

  // The image T x / theta is closer than x, and has no part in the null space of M.
  [[gnu::noinline]] void write(T* vectors) {
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      const int given = static_cast<int>(smaller<int64_t>(job_.width - a * kWidth, kWidth));
      blocks_.team.for_each(n_, [=, this, unit = inverse_values(a)](int64_t i) {
        const int64_t row = job_.plan.row_position[i];
        V& pack = spare_[a * n_ + i] = image_[a * n_ + row] * (unit * scale_[row]);
        for (int j = given; j < kWidth; ++j)
          Blocks<T>::set(pack, j, Blocks<T>::get(pack, given - 1));
      });
    }
    blocks_.write(spare_, job_.width, vectors);
  }

  Real<V> inverse_values(int64_t pack) const {
    V values{};
    for (int j = 0; j < kWidth; ++j) {
      Blocks<T>::set(values, j, from_real<T>(static_cast<X>(1 / theta_[pack * kWidth + j])));
    }
    return real_part(values);
  }

  // image <- M x, and the same for any copy.
  [[gnu::noinline]] void multiply_by_mass(V* copy = nullptr) const {
    for (int64_t first = 0; first < blocks_.packs * n_; first += n_) {
      const auto row = mass_rows(job_.mass, mass_, x_ + first);
      blocks_.team.for_each(n_, [=, to = image_](int64_t i) {
        const V product = to[first + i] = row(i);
        if (copy) copy[first + i] = product;
      });
    }
  }

  // to <- B^-1 to
  void solve(V* to) {
    Interruptible::check();
    const Sweeps<T, V> sweeps(job_.plan, job_.structure, factor_, threads_, workers_);
    for (int64_t a = 0; a < blocks_.packs; ++a) sweeps.solve(to + a * n_, false);
    ++steps_;
  }

  // Turns x into Ritz vectors, and leaves their images and residuals.
  [[gnu::noinline]] bool find_ritz_pairs() {
    multiply_by_mass(spare_), solve(image_);
    blocks_.gram(spare_, x_, g_), blocks_.gram(spare_, image_, h_);
    if (!solve_small_pencil(g_, h_, 16 * Limits<T>::epsilon(), theta_, y_)) return false;
    blocks_.combine(y_, x_, spare_), std::swap(x_, spare_);
    blocks_.combine(y_, image_, spare_), std::swap(image_, spare_);
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      const Real<V> squares = squared_residuals(a);
      for (int j = 0; j < kWidth; ++j) {
        if (!std::isfinite(residuals_[a * kWidth + j] = std::sqrt(std::abs(squares[j]))))
          return false;
      }
    }
    return true;
  }

  // In the norm of M, and relative to each value.
  Real<V> squared_residuals(int64_t pack) const {
    const auto residual = [unit = inverse_values(pack), x = x_ + pack * n_,
                           image = image_ + pack * n_](int64_t i) {
      return image[i] * unit - x[i];
    };
    if (job_.mass.is_diagonal) {
      return blocks_.team.sum(n_, [=, mass = mass_](int64_t i) {
        return squared_modulus(residual(i)) * real_part(mass[i]);
      });
    }
    V* const r = spare_;
    blocks_.team.for_each(n_, [=](int64_t i) { r[i] = residual(i); });
    return blocks_.team.sum(n_, [=, row = mass_rows(job_.mass, mass_, r)](int64_t i) {
      return real_inner(r[i], row(i));
    });
  }

  // Returns whether single precision serves. The first filter that needs a solve finds that out.
  bool apply_narrowly([[maybe_unused]] Filter filter) {
    if constexpr (std::is_same_v<T, double>) {
      if (!NarrowFilter::suits(job_) || filter.degree == 1) return false;
      if (!narrow_) narrow_.emplace(job_, threads_, workers_);
      if (!is_narrow_.has_value()) is_narrow_ = narrow_->load(factor_, mass_, x_, image_);
      if (!*is_narrow_) return false;
      for (int64_t a = 0; a < blocks_.packs; ++a) {
        narrow_->apply(filter, &theta_[a * kWidth], image_ + a * n_, x_ + a * n_);
      }
      steps_ += filter.degree - 1;
      return true;
    }
    return false;
  }

  // Chebyshev's recurrence, whose first step takes the images that are at hand.
  [[gnu::noinline]] void apply(Filter filter) {
    const X centre = static_cast<X>(filter.centre), gain = static_cast<X>(1 / filter.radius);
    for (int degree = 1; degree <= filter.degree; ++degree) {
      if (degree > 1 && !job_.mass.is_diagonal) multiply_by_mass();
      if (degree > 1) solve(image_);
      for (int64_t first = 0; first < blocks_.packs * n_; first += n_) {
        blocks_.team.for_each(
            n_, [=, x = x_ + first, image = image_ + first, older = spare_ + first,
                 mass = job_.mass.is_diagonal ? mass_ : nullptr](int64_t i) {
              const V mapped = (image[i] - x[i] * centre) * gain;
              const V next = older[i] = degree == 1 ? mapped : mapped + mapped - older[i];
              if (mass) image[i] = next * mass[i];  // which saves the next step a pass
            });
      }
      std::swap(x_, spare_);
    }
  }

  const FilterJob& job_;
  const Threads& threads_;
  int workers_, steps_ = 0;
  int64_t n_;
  Arena arena_;
  Blocks<T> blocks_;
  std::vector<double> theta_, residuals_;
  std::vector<typename Blocks<T>::W> g_, h_, y_;
  X* scale_;
  T* mass_;
  const T* factor_ = nullptr;
  V *x_, *image_, *spare_;
  std::optional<NarrowFilter> narrow_;
  std::optional<bool> is_narrow_;  // for the present member
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
