#include "cpu/products.h"

#include <algorithm>

namespace jax_sla {
namespace {

template <class T>
bool all_finite(const T* values, int64_t count) {
  // Adding one to a full exponent carries into the sign bit. Unlike a comparison, that vectorises.
  const auto* floats = reinterpret_cast<const Float<T>*>(values);
  constexpr Word<T> kExponent = kExponentBits<T>, kUnit = kSignBit<T> - kExponent;
  Word<T> overflowed = 0;
  for (int64_t k = 0; k < count * (kIsComplex<T> ? 2 : 1); ++k) {
    overflowed |= (to_bits(floats[k]) & kExponent) + kUnit;
  }
  return (overflowed & kSignBit<T>) == 0;
}

constexpr auto kPlainProduct = [](auto a, auto b) { return a * b; };
constexpr auto kAbsorbingProduct = []<class T>(T a, T b) {
  return is_zero(a) || is_zero(b) ? T{} : a * b;
};

}  // namespace

void check_indices(const ProductJob& job) {
  const auto within = [](std::span<const int32_t> indices, int64_t size) {
    bool outside = false;
    for (int32_t index : indices) outside |= static_cast<uint32_t>(index) >= size;
    return !outside;
  };
  if (!within(job.row, job.rows) || !within(job.column, job.columns)) {
    throw std::invalid_argument("an index lies outside the matrix");
  }
}

void multiply(const ProductJob& job, const BatchLayout& layout, const void* values, const void* x,
              void* y, const Threads& threads) {
  const int64_t count = std::ssize(job.row);
  const int32_t *row = job.row.data(), *column = job.column.data();
  const int workers = threads.worth_using(1.0 * count * layout.systems());
  with_dtype(job.dtype, [&]<class T>() {
    threads.for_each(workers, layout.systems(), [&](int, int64_t task) {
      const int64_t member = task / layout.columns();
      const int64_t system = layout.system(member, task % layout.columns());
      const T* a = static_cast<const T*>(values) + layout.matrix(member) * count;
      const T* in = static_cast<const T*>(x) + system * job.columns;
      T* out = static_cast<T*>(y) + system * job.rows;
      const auto accumulate = [=, rows = job.rows](auto product) {
        std::fill_n(out, rows, T{});
        for (int64_t k = 0; k < count; ++k)
          out[row[k]] = out[row[k]] + product(a[k], in[column[k]]);
      };
      accumulate(kPlainProduct);
      if (job.zero_absorbs && !all_finite(out, job.rows)) accumulate(kAbsorbingProduct);
    });
  });
}

void sample_outer(const ProductJob& job, int64_t systems, const void* y, const void* x,
                  void* values, const Threads& threads) {
  const int64_t count = std::ssize(job.row);
  const int32_t *row = job.row.data(), *column = job.column.data();
  with_dtype(job.dtype, [&]<class T>() {
    threads.for_each(threads.worth_using(1.0 * count * systems), systems, [&](int, int64_t system) {
      const T* left = static_cast<const T*>(y) + system * job.rows;
      const T* right = static_cast<const T*>(x) + system * job.columns;
      T* out = static_cast<T*>(values) + system * count;
      const auto sample = [=](auto product) {
        for (int64_t k = 0; k < count; ++k) out[k] = product(left[row[k]], right[column[k]]);
      };
      if (job.zero_absorbs && !(all_finite(left, job.rows) && all_finite(right, job.columns))) {
        sample(kAbsorbingProduct);
      } else {
        sample(kPlainProduct);
      }
    });
  });
}

}  // namespace jax_sla
