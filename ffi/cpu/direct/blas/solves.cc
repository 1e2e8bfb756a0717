// The triangular solves with a blocked factor. In both sweeps a panel changes only its own rows of
// x, so subtrees can run side by side.
#include "cpu/direct/blas/factor.h"
#include "cpu/direct/blas/products.h"

namespace jax_sla {
namespace {

template <class T>
View<T> own_rows(const View<T>& x, const PanelShape& panel) {
  return x.block(panel.first_column, 0, panel.width, x.columns);
}

template <class T>
View<T> matrix_in(std::vector<T>& room, int64_t rows, int64_t columns) {
  if (std::ssize(room) < rows * columns) room.resize(rows * columns);
  return {room.data(), rows, columns, columns, 1};
}

}  // namespace

// Where U is the conjugate of L^T, the vectors are conjugated around it.

template <class T>
void BlockedFactor<T>::solve(const View<T>& x, bool transpose, const Adjust& adjust) const {
  std::vector<std::vector<T>> rooms(tree.workers());
  conjugate_if(is_self_adjoint(structure) && transpose, x);
  tree.from_the_leaves([&](int worker, int32_t index, bool) {
    for (int32_t u = plan.panels[index].first_update; u < plan.panels[index + 1].first_update;
         ++u) {
      const Update update = plan.updates[u];
      const BlockedPanel<T> source = panel(update.source);
      const int32_t* rows = plan.rows.data() + update.first_row;
      const View<T> product = matrix_in(rooms[worker], update.columns, x.columns);
      multiply(product, source.below(transpose, rows - source.rows, update.columns),
               own_rows(x, source), false);
      for (int64_t i = 0; i < product.rows; ++i) {
        for (int64_t j = 0; j < x.columns; ++j) x(rows[i], j) = x(rows[i], j) - product(i, j);
      }
    }
    const BlockedPanel<T> own = panel(index);
    if (adjust) adjust(own.first_column, own.first_column + own.width);
    Square<T>(own, structure).forward(own_rows(x, own), transpose);
  });
  finish_solve(x, transpose);
}

template <class T>
void BlockedFactor<T>::finish_solve(const View<T>& x, bool transpose) const {
  const bool conjugates = is_self_adjoint(structure);
  std::vector<std::vector<T>> rooms(tree.workers());
  tree.from_the_root([&](int worker, int32_t index, bool) {
    const BlockedPanel<T> panel = this->panel(index);
    const Square<T> square(panel, structure);
    const View<T> known = matrix_in(rooms[worker], panel.height, x.columns),
                  own = own_rows(x, panel);
    square.divide(own);
    conjugate_if(conjugates, own);
    for (int64_t i = 0; i < panel.height; ++i) {
      for (int64_t j = 0; j < x.columns; ++j) known(i, j) = x(panel.rows[i], j);
    }
    multiply(own, panel.below(!transpose, 0, panel.height).transposed(), known, true);
    square.backward(own, transpose);
  });
  conjugate_if(conjugates && !transpose, x);
}

#define JAX_SLA_INSTANTIATE(T)                                                      \
  template void BlockedFactor<T>::solve(const View<T>&, bool, const Adjust&) const; \
  template void BlockedFactor<T>::finish_solve(const View<T>&, bool) const;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
