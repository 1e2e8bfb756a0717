// Moves rows between XLA's buffers and the workspace. Narrow numbers are widened on the way in.
#pragma once

#include "cpu/attention/prefetcher.h"
#include "cpu/attention/vectors.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

template <Storage kStorage, int kCount>
JAX_SLA_INLINE Pack<float, kCount> widen_halves(Pack<uint16_t, kCount> halves) {
  using Floats = Pack<float, kCount>;
  // GCC widens vectors in many small steps. Every processor with AVX2 or NEON has one for float16.
#if defined(__AVX2__)
  if constexpr (kCount >= 8) {
    Floats wide;
    if constexpr (kStorage == Storage::kFloat16) {
      asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(halves));
      return wide;
    } else {
      asm("vpmovzxwd %1, %0" : "=x"(wide) : "x"(halves));
      return from_bits<Floats>(to_bits(wide) << 16);
    }
  }
#elif defined(__aarch64__)
  if constexpr (kCount == 4) {
    Floats wide;
    if constexpr (kStorage == Storage::kFloat16) {
      asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(halves));
    } else {
      asm("shll %0.4s, %1.4h, #16" : "=w"(wide) : "w"(halves));
    }
    return wide;
  }
#endif
  const auto bits = convert<Bits<Floats>>(halves);
  if constexpr (kStorage == Storage::kBFloat16) return from_bits<Floats>(bits << 16);
  // The exponent's bias grows by 112. Subnormals are found by a subtraction, which is not flushed.
  const auto moved = (bits & 0x7fff) << 13, exponent = bits & 0x7c00;
  const Floats subnormal = from_bits<Floats>(moved + (113u << 23)) - 0x1p-14f;
  const auto normal =
      select(exponent == 0x7c00, moved | kExponentBits<float>, moved + (112u << 23));
  const auto size = select(exponent == 0, to_bits(subnormal), normal);
  return from_bits<Floats>(size | (bits & 0x8000) << 16);
}

template <Storage kStorage, class V>
JAX_SLA_INLINE V load_widened(const std::byte* from) {
  constexpr int kCount = kLanes<V>;
  if constexpr (kStorage == Storage::kFloat32) {
    return convert<V>(load_unaligned<Pack<float, kCount>>(from));
  } else if constexpr (kStorage == Storage::kFloat64) {
    return convert<V>(load_unaligned<Pack<double, kCount>>(from));
  } else if constexpr (kStorage == Storage::kBool) {
    const auto bytes = convert<Pack<uint16_t, kCount>>(load_unaligned<Pack<uint8_t, kCount>>(from));
    return convert<V>(convert<Pack<int32_t, kCount>>(bytes));
  } else {
    return convert<V>(widen_halves<kStorage, kCount>(load_unaligned<Pack<uint16_t, kCount>>(from)));
  }
}

// Calls `visit.template operator()<storage>()`, for a storage of real numbers that V can hold.
template <class V, class Visit>
JAX_SLA_INLINE void with_storage(Storage storage, const Visit& visit) {
  if (storage == Storage::kFloat16) return visit.template operator()<Storage::kFloat16>();
  if (storage == Storage::kBFloat16) return visit.template operator()<Storage::kBFloat16>();
  if constexpr (sizeof(Float<V>) == 8) {
    if (storage == Storage::kFloat64) return visit.template operator()<Storage::kFloat64>();
  }
  visit.template operator()<Storage::kFloat32>();
}

template <Storage kStorage, class V>
[[gnu::noinline]] void load_rows_as(const StoredRows rows, const Grid<V> to) {
  constexpr int64_t kBytes = kLanes<V> * bytes_of(kStorage);
  const int64_t whole = rows.length / kLanes<V>;
  const int64_t rest = rows.length % kLanes<V> * bytes_of(kStorage);
  for (int64_t i = 0; i < rows.count; ++i) {
    const std::byte* from = rows.base + rows.offsets[i];
    V* row = &to(i, 0);
#pragma GCC unroll 4
    for (int64_t n = 0; n < whole; ++n) row[n] = load_widened<kStorage, V>(from + n * kBytes);
    if (rest == 0) continue;
    std::byte last[kBytes] = {};
    std::memcpy(last, from + whole * kBytes, rest);
    row[whole] = load_widened<kStorage, V>(last);
  }
}

// Zeros fill the last vector of each row.
template <class V>
void load_rows(const StoredRows& rows, Grid<V> to) {
  with_storage<V>(rows.storage, [&]<Storage kStorage>() { load_rows_as<kStorage>(rows, to); });
}

template <class T>
void fill_row(T* to, int64_t length, T value) {
  int64_t i = 0;
  for (; i + kWidth<T> <= length; i += kWidth<T>) store_unaligned(to + i, splat<Wide<T>>(value));
  for (; i < length; ++i) to[i] = value;
}

// Sets to[i] = combine(to[i], from[i]) for `length` numbers. `combine` takes vectors and numbers.
template <class T, class Combine>
JAX_SLA_INLINE void update_row(T* to, const Wide<T>* from, int64_t length, const Combine& combine) {
  int64_t i = 0;
  for (; i + kWidth<T> <= length; i += kWidth<T>, ++from) {
    store_unaligned(to + i, combine(load_unaligned<Wide<T>>(to + i), *from));
  }
  for (int n = 0; i < length; ++i, ++n) to[i] = combine(to[i], (*from)[n]);
}

template <class V>
[[gnu::noinline]] void add_to_rows(const StoredRows rows, Grid<V> terms, Float<V> factor) {
  for (int64_t i = 0; i < rows.count; ++i) {
    update_row(reinterpret_cast<Float<V>*>(rows.base + rows.offsets[i]), &terms(i, 0), rows.length,
               [=](auto sum, auto term) { return sum + factor * term; });
  }
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
