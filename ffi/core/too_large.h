// The exception for work that is refused before its memory is allocated.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

namespace jax_sla {

class TooLarge : public std::runtime_error {
 public:
  TooLarge(const char* what, double amount, double limit, const char* unit,
           const char* advice = kSparseAdvice)
      : std::runtime_error(describe(what, amount, limit, unit, advice)) {}

 private:
  static constexpr const char* kSparseAdvice =
      "use a Krylov method, such as CG or BiCGStab with the preconditioner \"amg\", or a coarser "
      "system";

  static std::string describe(const char* what, double amount, double limit, const char* unit,
                              const char* advice) {
    char text[256];
    std::snprintf(text, sizeof text, "%s needs %.3g %s, and the limit is %.3g; %s", what, amount,
                  unit, limit, advice);
    return text;
  }
};

}  // namespace jax_sla
