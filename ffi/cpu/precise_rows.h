// Rows of a product with a sparse matrix that are rounded only once. Columns share SIMD vectors.
#pragma once

#include "core/checks/extra_precision.h"
#include "cpu/products.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P, class T>
JAX_SLA_INLINE void add_precisely(PreciseSum<P>& sum, T a, P x) {
  sum.subtract_product(T{} - a, x);
  sum = sum.normalised();  // or the errors of a million terms would themselves add up badly
}

// Where a precise sum overflows, the plain one stands.
template <class P>
JAX_SLA_INLINE P precise_if_finite(PreciseSum<P> sum, P plain) {
  return select(taint(sum.high) == 0, sum.high, plain);
}

// P holds the columns of one step. The last step overlaps the one before.
template <class T, class P>
void refine_rows_by(const PreciseRows& job) {
  const auto load = [](const T* from) {
    P pack;
    std::memcpy(&pack, from, sizeof pack);
    return pack;
  };
  const int32_t *start = job.rows.start.data(), *index = job.rows.index.data();
  const int32_t* source = job.rows.source.empty() ? nullptr : job.rows.source.data();
  const T *values = static_cast<const T*>(job.values), *x = static_cast<const T*>(job.x);
  const int64_t width = job.width;
  for (int64_t i = job.first; i < job.end; ++i) {
    for (int64_t step = 0; step < width; step += kLanes<P>) {
      const int64_t c = smaller<int64_t>(step, width - kLanes<P>);
      PreciseSum<P> sum;
      for (int64_t k = start[i]; k < start[i + 1]; ++k) {
        add_precisely(sum, values[source ? source[k] : k], load(x + index[k] * width + c));
      }
      T* to = static_cast<T*>(job.y) + i * width + c;
      const P result = precise_if_finite(sum, load(to));
      std::memcpy(to, &result, sizeof result);
    }
  }
}

inline void refine_rows(const PreciseRows& job) {
  with_dtype(job.dtype, [&]<class T>() {
    using P = Pack<T, kIsComplex<T> ? 1 : std::min(kLanes<Wide<T>>, 4)>;
    job.width >= kLanes<P> ? refine_rows_by<T, P>(job) : refine_rows_by<T, T>(job);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
