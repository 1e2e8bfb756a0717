// The gradient of log det from a blocked factor, by a selected inverse.
#include "core/direct/selected_inverse.h"
#include "cpu/direct/blas/factor.h"
#include "cpu/direct/blas/products.h"
#include "cpu/memory.h"

namespace jax_sla {

template <class T>
struct BlockedPanels {
  const BlockedFactor<T>& factor;

  static int64_t row_offset(int64_t row, int64_t width) { return row * width; }
  static void subtract(const View<T>& c, const View<T>& a, const View<T>& b) {
    multiply(c, a, b, true);
  }

  // The stored rows have had the forward solve with the square, and this adds the backward one.
  void reduce_rows(int64_t index, int side, int64_t first, const View<T>& rows) const {
    const BlockedPanel<T> panel = factor.panel(index);
    std::copy_n(panel.below(side, first, rows.rows).data, rows.rows * panel.width, rows.data);
    Square<T>(panel, factor.structure).backward(rows.transposed(), side == 0);
  }

  void invert_square(int64_t index, const View<T>& inverse) const {
    const Square<T> square(factor.panel(index), factor.structure);
    set_identity(inverse, 0);
    square.forward(inverse, false);
    square.divide(inverse);
    conjugate_if(is_self_adjoint(factor.structure), inverse);
    square.backward(inverse, false);
    conjugate_if(is_self_adjoint(factor.structure), inverse);
  }
};

template <class T>
void BlockedFactor<T>::find_gradient(T* slots) const {
  Arena arena;
  SelectedInverse inverse(plan, structure, BlockedPanels<T>{*this},
                          arena.take<T>(factor_size(plan, structure)), tree.workers());
  tree.from_the_root([&](int owner, int32_t index, bool is_top) {
    inverse.invert(owner, index, [&](int64_t count, const auto& task) {
      tree.share(owner, is_top, count, task);
    });
  });
  inverse.read_gradient(slots);
}

#define JAX_SLA_INSTANTIATE(T) template void BlockedFactor<T>::find_gradient(T*) const;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
