// The fitted times of dense work in lanes and in LAPACK.
#include "cpu/dense/cost.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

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

// Both are fitted to solves, Cholesky, inverses and QR of orders 16 to 768, each timed with either
// kind of kernel forced.
double lanes_time(const DenseWork& work, int vector_bytes) {
  const double parts = number_bytes(work.dtype) / float_bytes(work.dtype);
  const double spill = std::min(1 + work.entries * parts * vector_bytes / 3e6, 2.2);  // from L2
  const double time = 200 + 50 * work.steps + 14 * parts * work.entries +
                      0.5 * parts * parts * work.multiply_adds * spill;
  return penalty("lanes") * time * (0.5 + 0.5 * vector_bytes / 64);
}

// LAPACK reaches half of its speed near order 500.
double lapack_time(const DenseWork& work) {
  const double parts = number_bytes(work.dtype) / float_bytes(work.dtype);
  const double width = number_bytes(work.dtype) / 8.0, ramp = 1 + 500 / std::max(work.steps, 32.0);
  const double time = 400 + 300 * work.steps +
                      (1.75 * work.entries + 0.06 * ramp * parts * work.multiply_adds) * width;
  return penalty("lapack") * time;
}

LapackShare share_lapack(const DenseWork& work, double tasks, int threads) {
  const int workers =
      static_cast<int>(std::min<double>({tasks, 1.0 * threads, 1.0 * most_lapack_callers()}));
  // LAPACK's threads use about half of what they are given, and only on large matrices.
  const bool is_threaded = 2 * workers <= threads && work.multiply_adds > 2e6 * threads;
  return is_threaded ? LapackShare{1, LapackTurn::kThreaded, threads / 2.0}
                     : LapackShare{workers, LapackTurn::kSerial};
}

}  // namespace jax_sla
