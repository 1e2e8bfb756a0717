// One worker's measures of a block, in the caller's order.
#pragma once

#include "cpu/eigen/block.h"
#include "cpu/eigen/measure_job.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Spare lanes repeat the last vector, and have no weight in any combination.
template <class T>
class Measures {
  using V = typename Blocks<T>::V;
  using X = Real<V>;
  static constexpr int kWidth = Blocks<T>::kWidth;

 public:
  Measures(const MeasureJob& job, const Threads& threads, int workers)
      : job_(job),
        n_(job.n),
        p_(job.width),
        blocks_(n_, p_, threads, workers),
        small_(blocks_.width() * blocks_.width()) {
    for (V** block : {&x_, &r_, &mass_}) *block = arena_.take<V>(blocks_.packs * n_);
  }

  void run(int64_t member) {
    member_ = member;
    sizes_ = static_cast<Real<T>*>(job_.sizes) + member * job_.size_count();
    if (job_.measure == Measure::kProjection) project();
    if (job_.measure == Measure::kResiduals) find_residuals();
    if (job_.measure == Measure::kCorrections) measure_corrections();
  }

 private:
  // The rows of one member's matrix.
  struct Rows {
    const int32_t *start, *index;
    const T* values;

    template <class Visit>
    JAX_SLA_INLINE void for_each(int64_t i, const Visit& visit) const {
      for (int64_t k = start[i]; k < start[i + 1]; ++k) visit(values[k], index[k]);
    }
  };

  [[gnu::noinline]] void project() {
    blocks_.read(input(job_.x, p_ * n_), p_, x_);
    std::vector<Real<T>> w(blocks_.width());
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      const X noise = blocks_.team.sum(n_, [x = x_ + a * n_, rows = rows_of(job_.a)](int64_t i) {
        X sum{};
        rows.for_each(i, [&](T entry, int64_t j) { sum = sum + modulus(x[j]) * magnitude(entry); });
        return sum * modulus(x[i]);
      });
      store(noise * (4 * Limits<T>::epsilon()), a, sizes_, p_);
      store(residuals_of_pack(a), a, w.data(), blocks_.width());
    }
    T *const g = result(0), *const k = result(1);
    blocks_.gram(x_, mass_block(), small_);
    for_each_entry([&](int64_t i, int64_t j, T entry) { g[i * p_ + j] = entry; });
    blocks_.gram(x_, r_, small_);
    for_each_entry([&](int64_t i, int64_t j, T e) { k[i * p_ + j] = g[i * p_ + j] * w[j] + e; });
  }

  [[gnu::noinline]] void find_residuals() {
    blocks_.read(input(job_.x, p_ * n_), p_, r_);
    const T* y = input(job_.second, p_ * p_);
    for (int64_t j = 0; j < blocks_.width(); ++j) {
      for (int64_t i = 0; i < p_; ++i) {
        small_[j * blocks_.width() + i] = Blocks<T>::widened(y[i * p_ + smaller(j, p_ - 1)]);
      }
    }
    blocks_.combine(small_, r_, x_);
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      store(residuals_of_pack(a), a, sizes_, p_);
      const V *r = r_ + a * n_, *mx = mass_block() + a * n_;
      store(square_root(blocks_.dots(r, r)), a, sizes_ + p_, p_);
      store(square_root(blocks_.dots(mx, mx)), a, sizes_ + 2 * p_, p_);
    }
    blocks_.write(x_, p_, result(0)), blocks_.write(r_, p_, result(1));
    for (int64_t j = 0; j < p_; ++j) {
      if (!is_pair(j)) std::fill_n(result(1) + j * n_, n_, T{});
    }
  }

  [[gnu::noinline]] void measure_corrections() {
    V* const d = r_;
    blocks_.read(input(job_.x, p_ * n_), p_, x_), blocks_.read(input(job_.second, p_ * n_), p_, d);
    blocks_.gram(times_mass(d), x_, small_);
    for (int64_t k = 0; k < std::ssize(small_); ++k) {
      const int64_t i = k % blocks_.width();
      const T share = Blocks<T>::narrowed(small_[k]);
      small_[k] = Blocks<T>::widened(i < p_ && is_pair(i) ? conjugate(share) : T{});
    }
    blocks_.combine(small_, x_, mass_);
    for (int64_t first = 0; first < blocks_.packs * n_; first += n_) {
      blocks_.team.for_each(
          n_, [to = d + first, along = mass_ + first](int64_t i) { to[i] = to[i] - along[i]; });
    }
    const V* md = times_mass(d);
    for (int64_t a = 0; a < blocks_.packs; ++a) {
      const X in_mass = square_root(magnitude(blocks_.dots(d + a * n_, md + a * n_)));
      const X in_peaks = quotient(peaks(d + a * n_), peaks(x_ + a * n_));
      store(larger(in_peaks, in_mass), a, sizes_, p_);
    }
  }

  // r <- A x - w M x for the Rayleigh quotients w, which it returns. It leaves M x too.
  [[gnu::noinline]] X residuals_of_pack(int64_t a) const {
    const V *x = x_ + a * n_, *mx = mass_block() + a * n_;
    V* const r = r_ + a * n_;
    multiply_precisely(job_.a, x, r);
    if (job_.m.values) multiply_precisely(job_.m, x, mass_ + a * n_);
    const X w = quotient(blocks_.dots(x, r), blocks_.dots(x, mx));
    blocks_.team.for_each(n_, [=](int64_t i) { r[i] = r[i] - mx[i] * w; });
    return w;
  }

  [[gnu::noinline]] void multiply_precisely(const SortedMatrices& matrix, const V* x, V* to) const {
    blocks_.team.for_each(n_, [=, rows = rows_of(matrix)](int64_t i) {
      // Only a long row needs its sum normalised on the way.
      constexpr int kTermsApart = 16;
      PreciseSum<V> sum;
      int terms = 0;
      rows.for_each(i, [&](T entry, int64_t j) {
        sum.subtract_product(T{} - entry, x[j]);
        if (++terms % kTermsApart == 0) sum = sum.normalised();
      });
      to[i] = sum.value();
    });
  }

  [[gnu::noinline]] const V* times_mass(const V* block) const {
    if (!job_.m.values) return block;
    for (int64_t first = 0; first < blocks_.packs * n_; first += n_) {
      blocks_.team.for_each(
          n_, [x = block + first, to = mass_ + first, rows = rows_of(job_.m)](int64_t i) {
            V sum{};
            rows.for_each(i, [&](T entry, int64_t j) { sum = sum + x[j] * entry; });
            to[i] = sum;
          });
    }
    return mass_;
  }
  const V* mass_block() const { return job_.m.values ? mass_ : x_; }

  struct Peak {
    X size;
    JAX_SLA_INLINE Peak operator+(Peak other) const { return {larger(size, other.size)}; }
  };
  [[gnu::noinline]] X peaks(const V* x) const {
    return blocks_.team.sum(n_, [=](int64_t i) { return Peak{magnitude(x[i])}; }).size;
  }

  JAX_SLA_INLINE static X modulus(V x) {
    if constexpr (kIsComplex<T>) return square_root(squared_modulus(x));
    return magnitude(x);
  }
  JAX_SLA_INLINE static X quotient(X top, X bottom) {
    return select(bottom == 0, X{}, top / bottom);
  }

  void for_each_entry(const auto& visit) const {
    for (int64_t i = 0; i < p_; ++i) {
      for (int64_t j = 0; j < p_; ++j) {
        visit(i, j, Blocks<T>::narrowed(small_[i * blocks_.width() + j]));
      }
    }
  }
  static void store(X pack, int64_t a, Real<T>* to, int64_t end) {
    for (int j = 0; j < kWidth && a * kWidth + j < end; ++j) to[a * kWidth + j] = pack[j];
  }

  bool is_pair(int64_t j) const { return job_.is_pair[member_ * p_ + j]; }
  const T* input(const void* all, int64_t length) const {
    return static_cast<const T*>(all) + member_ * length;
  }
  T* result(int k) const { return static_cast<T*>(job_.arrays[k]) + member_ * job_.array_length(); }
  Rows rows_of(const SortedMatrices& all) const {
    return {all.start.data(), all.index.data(), input(all.values, std::ssize(all.index))};
  }

  const MeasureJob& job_;
  int64_t n_, p_, member_ = 0;
  Arena arena_;
  Blocks<T> blocks_;
  std::vector<typename Blocks<T>::W> small_;
  V *x_, *r_, *mass_;
  Real<T>* sizes_ = nullptr;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
