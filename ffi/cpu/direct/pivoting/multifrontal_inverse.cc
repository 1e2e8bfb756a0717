// The entries of Z = A^-1 that the gradient of log det needs, from a pivoted factor.
//
// The recurrences are those of `core/direct/selected_inverse.h`. But here L's rows are not U's
// columns, so each panel finds its Z22 in a dense part of Z that its parent has left.
#include "core/interrupt.h"
#include "cpu/direct/blas/panel.h"
#include "cpu/direct/blas/products.h"
#include "cpu/direct/pivoting/multifrontal.h"

namespace jax_sla {

template <class T>
void MultifrontalFactor<T>::find_gradient(std::span<const Coupling> places, T* gradient) const {
  const int32_t count = static_cast<int32_t>(plan_.panel_count());
  const auto panel = [&](int32_t p) {
    return BlockedPanel<T>(plan_, Structure::kGeneral, numbers_.data(), p);
  };
  const auto later = [&](int32_t p, int axis) {
    return (axis ? plan_.columns : plan_.rows).data() + plan_.panels[p].first_row;
  };
  Indices panel_of(plan_.size()), parent(count, count), children(count + 1);
  for (int32_t p = 0; p < count; ++p) {
    std::fill_n(&panel_of[panel(p).first_column], panel(p).width, p);
  }
  // A panel's rows and columns all lie in the first later front that pivots on one of them.
  for (int32_t p = 0; p < count; ++p) {
    for (int64_t i = 0; i < panel(p).height; ++i) {
      parent[p] = std::min({parent[p], panel_of[later(p, 0)[i]], panel_of[later(p, 1)[i]]});
    }
    ++children[parent[p]];
  }
  const Lists wanted = collect_lists(count, [&](auto add) {
    for (int32_t k = 0; k < length(places); ++k) {
      add(panel_of[std::min(places[k].row, places[k].column)], k);
    }
  });

  // Entry (i, j) of a panel's part is that of Z^T, for its row i and its column j.
  std::vector<Buffer<T>> parts(count);
  Indices place[2] = {Indices(plan_.size()), Indices(plan_.size())};
  const auto open = [&](int32_t p) {
    const PanelShape shape = panel(p);
    for (int axis = 0; axis < 2; ++axis) {
      std::iota(&place[axis][shape.first_column], &place[axis][shape.first_column] + shape.width,
                0);
      for (int32_t i = 0; i < shape.height; ++i) place[axis][later(p, axis)[i]] = shape.width + i;
    }
    const int64_t order = shape.width + shape.height;
    return View<T>{parts[p].data(), order, order, 1, order};
  };
  for (int32_t p = count - 1; p >= 0; --p) {
    Interruptible::check();
    const BlockedPanel<T> own = panel(p);
    const int64_t w = own.width, h = own.height;
    const View<T> above = h > 0 ? open(parent[p]) : View<T>{};
    parts[p] = Buffer<T>((w + h) * (w + h));
    const View<T> g{parts[p].data(), w + h, w + h, 1, w + h}, rest = g.from(w, w);
    for (int64_t j = 0; j < h; ++j) {
      const T* column = &above(0, place[1][later(p, 1)[j]]);
      for (int64_t i = 0; i < h; ++i) rest(i, j) = column[place[0][later(p, 0)[i]]];
    }
    if (h > 0 && --children[parent[p]] == 0) parts[parent[p]] = {};

    // G = Z^T solves G U^T = L^-T and L^T G = U^-T, whose parts below or above the pivots are zero.
    const View<T> left = g.strip(0, w), top = g.block(0, w, w, h), square = own.square();
    const View<T> l = own.below(false, 0, h), u = own.below(true, 0, h);
    set_identity(left, 0);
    for_each_entry(top, [](int64_t, int64_t, T& entry) { entry = T{}; });
    if (h > 0) {
      multiply(left.from(w, 0), rest, u, true);
      multiply(top, l.transposed(), rest, true);
      multiply(g.block(0, 0, w, w), l.transposed(), left.from(w, 0), true);
    }
    substitute(square, Triangle::kUpper, Diagonal::kStored, left.transposed());
    substitute(square.transposed(), Triangle::kUpper, Diagonal::kUnit, g.block(0, 0, w, w + h));

    open(p);
    for (int32_t k : wanted[p])
      gradient[k] = g(place[0][places[k].row], place[1][places[k].column]);
    if (children[p] == 0) parts[p] = {};
  }
}

#define JAX_SLA_INSTANTIATE(T) \
  template void MultifrontalFactor<T>::find_gradient(std::span<const Coupling>, T*) const;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
