// The Rayleigh-Ritz problem of a block, by Cholesky's reduction and Jacobi's rotations.
#include <algorithm>
#include <numeric>

#include "cpu/eigen/job.h"

namespace jax_sla {
namespace {

constexpr int kMostJacobiSweeps = 30;

double conjugated(double x) { return x; }
std::complex<double> conjugated(std::complex<double> z) { return std::conj(z); }

// A Hermitian matrix in a basis that changes. Row j of y holds basis vector j.
template <class W>
struct Projected {
  int64_t p;
  W* a;

  W& operator()(int64_t i, int64_t j) const { return a[i * p + j]; }

  // Vectors i and j become c_ii x_i + c_ij x_j and c_ji x_i + c_jj x_j.
  void mix_rows(int64_t i, int64_t j, const std::array<W, 4>& c) const {
    for (int64_t k = 0; k < p; ++k) mix((*this)(i, k), (*this)(j, k), c);
  }
  void change_basis(int64_t i, int64_t j, const std::array<W, 4>& c) const {
    for (int64_t k = 0; k < p; ++k) mix((*this)(k, i), (*this)(k, j), c);
    mix_rows(i, j, {conjugated(c[0]), conjugated(c[1]), conjugated(c[2]), conjugated(c[3])});
  }

  static void mix(W& first, W& second, const std::array<W, 4>& c) {
    const W old = first;
    first = c[0] * old + c[1] * second, second = c[2] * old + c[3] * second;
  }
};

// Makes G the identity, by Gram-Schmidt on the basis.
template <class W>
bool orthonormalise(Projected<W> g, Projected<W> h, Projected<W> y, double least_pivot) {
  std::vector<double> before(g.p);
  for (int64_t i = 0; i < g.p; ++i) before[i] = std::real(g(i, i));
  for (int64_t i = 0; i < g.p; ++i) {
    const double pivot = std::real(g(i, i)), unit = 1 / std::sqrt(pivot);
    if (!(pivot > least_pivot * before[i]) || std::isinf(pivot)) return false;
    for (int64_t k = 0; k < g.p; ++k) {
      g(i, k) *= unit, g(k, i) *= unit, h(i, k) *= unit, h(k, i) *= unit, y(i, k) *= unit;
    }
    for (int64_t j = i + 1; j < g.p; ++j) {
      const std::array<W, 4> c{1, 0, -g(i, j), 1};
      g.change_basis(i, j, c), h.change_basis(i, j, c), y.mix_rows(i, j, c);
    }
  }
  return true;
}

template <class W>
void diagonalise(Projected<W> h, Projected<W> y, double negligible) {
  for (int sweep = 0, rotations = 1; rotations > 0 && sweep < kMostJacobiSweeps; ++sweep) {
    rotations = 0;
    for (int64_t i = 0; i < h.p; ++i) {
      for (int64_t j = i + 1; j < h.p; ++j) {
        const double size = std::abs(h(i, j)), a = std::real(h(i, i)), b = std::real(h(j, j));
        if (!(size > negligible * std::min(std::abs(a), std::abs(b)))) continue;
        const double zeta = (b - a) / (2 * size);
        const double tangent =
            std::copysign(1 / (std::abs(zeta) + std::sqrt(1 + zeta * zeta)), zeta);
        const double cosine = 1 / std::sqrt(1 + tangent * tangent);
        const W sine = h(i, j) * (cosine * tangent / size);
        const std::array<W, 4> c{cosine, -conjugated(sine), sine, cosine};
        h.change_basis(i, j, c), y.mix_rows(i, j, c);
        h(i, j) = h(j, i) = 0, ++rotations;
      }
    }
  }
}

}  // namespace

template <class W>
bool solve_small_pencil(std::vector<W>& g, std::vector<W>& h, double least_pivot,
                        std::vector<double>& theta, std::vector<W>& y) {
  const int64_t p = std::ssize(theta);
  std::vector<W> basis(p * p);
  const Projected<W> gram{p, g.data()}, image{p, h.data()}, unsorted{p, basis.data()};
  // The image of a later vector has the smaller rounding errors.
  for (int64_t i = 0; i < p; ++i) {
    unsorted(i, i) = 1;
    for (int64_t j = 0; j < i; ++j) image(i, j) = conjugated(image(j, i));
  }
  if (!orthonormalise(gram, image, unsorted, least_pivot)) return false;
  diagonalise(image, unsorted, least_pivot);
  for (int64_t i = 0; i < p; ++i) {
    if (!std::isnormal(std::real(image(i, i)))) return false;
  }
  std::vector<int64_t> order(p);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return -std::abs(h[i * p + i]); });
  for (int64_t j = 0; j < p; ++j) {
    theta[j] = std::real(image(order[j], order[j]));
    std::copy_n(&unsorted(order[j], 0), p, &y[j * p]);
  }
  return true;
}

template bool solve_small_pencil(std::vector<double>&, std::vector<double>&, double,
                                 std::vector<double>&, std::vector<double>&);
template bool solve_small_pencil(std::vector<std::complex<double>>&,
                                 std::vector<std::complex<double>>&, double, std::vector<double>&,
                                 std::vector<std::complex<double>>&);

}  // namespace jax_sla
