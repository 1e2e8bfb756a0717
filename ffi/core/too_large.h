#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

namespace jax_sla {

// Work that is refused before its memory is allocated.
class TooLarge : public std::runtime_error {
 public:
  TooLarge(const char* what, double amount, double limit, const char* unit)
      : std::runtime_error(describe(what, amount, limit, unit)) {}

 private:
  static std::string describe(const char* what, double amount, double limit, const char* unit) {
    char text[256];
    std::snprintf(text, sizeof text,
                  "%s needs %.3g %s, and the limit is %.3g; use a coarser or sparser system, or a "
                  "Krylov method with little memory, such as CG or BiCGStab",
                  what, amount, unit, limit);
    return text;
  }
};

}  // namespace jax_sla
