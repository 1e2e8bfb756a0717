// Ways to move one run of bytes. No two runs overlap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace jax_sla {

inline constexpr int64_t kLine = 64;

inline void exchange_bytes(char* a, char* b, int64_t bytes) {
  const auto piece = [&](int64_t first, size_t size) {
    char from_a[kLine], from_b[kLine];
    std::memcpy(from_a, a + first, size);
    std::memcpy(from_b, b + first, size);
    std::memcpy(a + first, from_b, size);
    std::memcpy(b + first, from_a, size);
  };
  const int64_t whole = bytes - bytes % kLine;
  for (int64_t first = 0; first < whole; first += kLine) piece(first, kLine);
  if (whole < bytes) piece(whole, bytes - whole);
}

// For a batch that outgrows the cache: stores bypass it, and so need not read their lines first.
// The processor's own prefetching stops at each page, so this fetches a page ahead, and at the end
// goes on at `next`. Call `finish_streaming` before another thread reads the bytes.
inline void stream_bytes(char* to, const char* from, int64_t bytes,
                         [[maybe_unused]] const char* next) {
#if defined(__SSE2__)
  const int64_t head = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine, bytes);
  const int64_t end = bytes - (bytes - head) % kLine, lead = std::min<int64_t>(bytes, 4096);
  std::memcpy(to, from, head);
  for (int64_t line = head; line < end; line += kLine) {
    __builtin_prefetch(line + lead < bytes ? from + line + lead : next + (line + lead - bytes), 0,
                       2);
    for (int64_t i = line; i < line + kLine; i += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
    }
  }
  std::memcpy(to + end, from + end, bytes - end);
#else
  std::memcpy(to, from, bytes);
#endif
}

inline void finish_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

}  // namespace jax_sla
