// A stored factor keeps each line's scale and weight, both powers of two, in one number: the scale
// as its exponent, and the weight's exponent in the first bits of its fraction. That survives a
// cast to a wider dtype, and almost any other change shows.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct StoredScale {
  // Between this and its reciprocal, scales can be applied to the terms of a residual in any order.
  static constexpr Float<X> kLargestTame =
      static_cast<Float<X>>(int64_t{1} << (Limits<X>::digits - 4));

  X scale, weight;

  JAX_SLA_INLINE static Mask<X> is_tame(X power) {
    return (power <= kLargestTame) & (power >= 1 / kLargestTame);
  }

  // It is 0 unless both are tame.
  JAX_SLA_INLINE X packed() const {
    const Bits<X> exponent = (to_bits(weight) - kLeastWeight) >> kWeightBits;
    const X both = from_bits<X>(to_bits(scale) | exponent | kMark);
    return select(is_tame(scale), select(is_tame(weight), both, X{}), X{});
  }

  // Whether `number`, from which this was unpacked, makes sense.
  JAX_SLA_INLINE Mask<X> is_packed_as(X number) const {
    return (packed() == number) & (number != 0);
  }

  JAX_SLA_INLINE static StoredScale unpacked(X number) {
    const Bits<X> bits = to_bits(number),
                  fraction = (bits << kWeightBits) & (kExponentBits<X> >> kSpare);
    return {from_bits<X>(bits & kExponentBits<X>),
            from_bits<X>((fraction & kExponentBits<X>)+kLeastWeight)};
  }

 private:
  static constexpr int kWeightBits = 7, kFraction = Limits<X>::digits - 1;
  static constexpr int kSpare = 8 * sizeof(Word<X>) - 1 - kFraction - kWeightBits;
  static constexpr Word<X> kLeastWeight = kOneBits<X> - (Word<X>{64} << kFraction);
  static constexpr Word<X> kMark = Word<X>{0xb5} << (kFraction - kWeightBits - 8);
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
