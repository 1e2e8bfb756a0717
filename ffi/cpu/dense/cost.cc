#include "cpu/dense/cost.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace jax_sla {
namespace {

double penalty(const char* kernels) {
  return forced_dense_kernels().empty() || forced_dense_kernels() == kernels ? 1 : 1e6;
}

}  // namespace

const std::string& forced_dense_kernels() {
  static const std::string forced = [] {
    const char* setting = std::getenv("JAX_SLA_DENSE");
    const std::string name = setting ? setting : "";
    if (name.empty() || name == "lanes" || name == "lapack") return name;
    throw std::invalid_argument("JAX_SLA_DENSE is '" + name + "'; unset it or use lanes or lapack");
  }();
  return forced;
}

double lanes_time(const DenseWork& work, int vector_bytes) {
  const double parts = number_bytes(work.dtype) / float_bytes(work.dtype);
  const double bytes = work.entries * parts * vector_bytes;
  const double slowdown = std::clamp(std::sqrt(bytes / 1e6), 1.0, 8.0);
  const double time =
      100 + 20 * work.steps +
      (4 * parts * work.entries + 0.3 * parts * parts * work.multiply_adds) * slowdown;
  return penalty("lanes") * time * (0.3 + 0.7 * vector_bytes / 64);
}

double lapack_time(const DenseWork& work) {
  const double parts = number_bytes(work.dtype) / float_bytes(work.dtype);
  const double width = number_bytes(work.dtype) / 8.0;
  const double time =
      400 + 100 * work.steps + (2 * work.entries + 0.05 * parts * work.multiply_adds) * width;
  return penalty("lapack") * time;
}

LapackShare share_lapack(const DenseWork& work, double tasks, int threads) {
  const int workers =
      static_cast<int>(std::min<double>({tasks, 1.0 * threads, 1.0 * most_lapack_callers()}));
  // LAPACK's threads use about half of what they are given, and only on large matrices.
  const bool is_threaded = 2 * workers <= threads && work.multiply_adds > 2e6 * threads;
  return is_threaded ? LapackShare{1, LapackTurn::kThreaded}
                     : LapackShare{workers, LapackTurn::kSerial};
}

}  // namespace jax_sla
