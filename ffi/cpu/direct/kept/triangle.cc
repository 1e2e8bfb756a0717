// Substitutions with a Cholesky factor, and the derivative of the factorisation.
#include "cpu/direct/kept/triangle.h"

#include <algorithm>

#include "core/interrupt.h"
#include "cpu/direct/widening.h"
#include "cpu/memory.h"

namespace jax_sla {

// The steps of the derivative on x, or their adjoints. G's row i times the conjugate of its row j
// is a_ij, so each entry of X is what the earlier columns leave of R, over the pivot.
template <class T>
struct TangentSteps {
  const T* g;
  T* x;
  bool adjoint;

  // Takes the share of `length` columns from x[target]. Rows i and j start at these entries.
  void subtract(int64_t target, int64_t i, int64_t j, int64_t length) const {
    if (adjoint) {
      const T value = x[target];
      for (int64_t k = 0; k < length; ++k) x[i + k] = minus_product(x[i + k], value, g[j + k]);
      for (int64_t k = 0; k < length; ++k) {
        x[j + k] = minus_product(x[j + k], conjugate(value), g[i + k]);
      }
      return;
    }
    T first{}, second{};
    for (int64_t k = 0; k < length; ++k) {
      first = plus_product(first, x[i + k], conjugate(g[j + k]));
      second = plus_product(second, g[i + k], conjugate(x[j + k]));
    }
    x[target] = x[target] - (first + second);
  }

  // Finds entry `column` of row i, whose pivot is that entry of row j.
  void finish(int64_t i, int64_t j, int64_t column) const {
    const int64_t target = i + column, pivot = j + column;
    const Real<T> inverse = 1 / real_part(g[pivot]);
    if (!adjoint) subtract(target, i, j, column);
    if (i == j) {
      x[target] = from_real<T>(real_part(x[target]) * inverse / 2);
    } else if (adjoint) {
      x[target] = x[target] * inverse;
      x[pivot] = minus_product(x[pivot], conjugate(x[target]), g[target]);
    } else {
      x[target] = minus_product(x[target], g[target], x[pivot]) * inverse;
    }
    if (adjoint) subtract(target, i, j, column);
  }
};

CholeskyTriangle::CholeskyTriangle(const Plan& plan) : plan_(plan), first_{0} {
  if (plan.is_dense()) throw std::invalid_argument("the analysis must be a sparse one");
  first_.reserve(plan.panel_count() + 1);
  for (int64_t p = 0; p < plan.panel_count(); ++p) {
    const PanelShape panel(plan, p);
    first_.push_back(first_.back() + panel_row_offset(panel.width + panel.height, panel.width));
  }
}

Indices CholeskyTriangle::indices() const {
  const Indices order = inverse_order({plan_.row_position.begin(), plan_.row_position.end()});
  Indices both(2 * size());
  for_each_entry([&](int64_t entry, const PanelShape& panel, int64_t i, int64_t j) {
    both[entry] = order[row_of(panel, i)], both[size() + entry] = order[panel.first_column + j];
  });
  return both;
}

template <class T>
void CholeskyTriangle::sweep(const T* g, T* x, bool transpose) const {
  const int64_t panels = plan_.panel_count();
  for (int64_t step = 0; step < panels; ++step) {
    const int64_t p = transpose ? panels - 1 - step : step;
    const PanelShape panel(plan_, p);
    const int64_t width = panel.width, rows = width + panel.height;
    T* own = x + panel.first_column;
    for (int64_t turn = 0; turn < rows; ++turn) {
      const int64_t i = transpose ? rows - 1 - turn : turn, length = std::min(i, width);
      const T* row = g + first_[p] + panel_row_offset(i, width);
      T value = x[row_of(panel, i)];
      for (int64_t j = 0; !transpose && j < length; ++j) {
        value = minus_product(value, row[j], own[j]);
      }
      if (i < width) value = value * (1 / real_part(row[i]));
      x[row_of(panel, i)] = value;
      for (int64_t j = 0; transpose && j < length; ++j) {
        own[j] = minus_product(own[j], row[j], value);
      }
    }
  }
}

void CholeskyTriangle::substitute(DType dtype, const BatchLayout& layout, const void* g,
                                  const void* b, void* x, bool transpose,
                                  const Threads& threads) const {
  const int64_t n = plan_.size();
  const int workers = threads.worth_using(2.0 * size() * layout.systems());
  with_dtype(dtype, [&]<class T>() {
    Arena arena;
    T* rooms = arena.take<T>(workers * n);
    threads.for_each(workers, layout.systems(), [&](int worker, int64_t task) {
      const int64_t member = task / layout.columns();
      const int64_t first = layout.system(member, task % layout.columns()) * n;
      const int32_t* position = plan_.row_position.data();
      T* ordered = rooms + worker * n;
      for (int64_t i = 0; i < n; ++i) ordered[position[i]] = static_cast<const T*>(b)[first + i];
      sweep(static_cast<const T*>(g) + layout.matrix(member) * size(), ordered, transpose);
      for (int64_t i = 0; i < n; ++i) static_cast<T*>(x)[first + i] = ordered[position[i]];
    });
  });
}

// Calls visit(target, i, j) for each pair of the rows below the panel's square, which start at
// entries i and j. `target` is the entry that their product changes, in a later panel.
template <class Visit>
void CholeskyTriangle::for_each_update(int64_t source, const Visit& visit) const {
  const PanelShape from(plan_, source);
  const int64_t below = first_[source] + panel_row_offset(from.width, from.width);
  for (int64_t first = 0, end = 0; first < from.height; first = end) {
    const auto next = std::ranges::upper_bound(plan_.panels.subspan(source), from.rows[first], {},
                                               &Panel::first_column);
    const int64_t index = std::to_address(next) - plan_.panels.data() - 1;
    const PanelShape to(plan_, index);
    while (end < from.height && from.rows[end] < next->first_column) ++end;
    const int32_t* found = to.rows;
    for (int64_t i = first; i < from.height; ++i) {
      if (i >= end) found = std::lower_bound(found, to.rows + to.height, from.rows[i]);
      const int64_t row = i < end ? from.rows[i] - to.first_column : to.width + (found - to.rows);
      const int64_t start = first_[index] + panel_row_offset(row, to.width) - to.first_column;
      for (int64_t j = first; j < end && j <= i; ++j) {
        visit(start + from.rows[j], below + i * from.width, below + j * from.width);
      }
    }
  }
}

template <class T>
void CholeskyTriangle::differentiate_one(const T* g, T* x, bool adjoint) const {
  const TangentSteps<T> steps{g, x, adjoint};
  const auto in_turn = [=](int64_t count, const auto& visit) {
    for (int64_t k = 0; k < count; ++k) visit(adjoint ? count - 1 - k : k);
  };
  in_turn(plan_.panel_count(), [&](int64_t p) {
    Interruptible::check();
    const PanelShape panel(plan_, p);
    const auto start = [&](int64_t i) { return first_[p] + panel_row_offset(i, panel.width); };
    const auto update = [&] {
      for_each_update(p, [&](int64_t target, int64_t i, int64_t j) {
        steps.subtract(target, i, j, panel.width);
      });
    };
    if (adjoint) update();
    in_turn(panel.width + panel.height, [&](int64_t i) {
      in_turn(std::min(i + 1, panel.width),
              [&](int64_t j) { steps.finish(start(i), start(j), j); });
    });
    if (!adjoint) update();
  });
}

// Its rounding grows with the condition of A, and nothing refines it. So it works in double.
void CholeskyTriangle::differentiate(DType dtype, const BatchLayout& layout, const void* g,
                                     const void* r, void* x, bool adjoint,
                                     const Threads& threads) const {
  const double work = size() + 2.0 * plan_.summary[0].multiply_adds;
  const int workers = threads.worth_using(work * layout.systems());
  with_dtype(dtype, [&]<class T>() {
    using W = InDouble<T>;
    threads.for_each(workers, layout.systems(), [&](int, int64_t task) {
      const int64_t member = task / layout.columns();
      const int64_t first = layout.system(member, task % layout.columns()) * size();
      Arena arena;
      W *wide_g = arena.take<W>(size()), *wide_x = arena.take<W>(size());
      convert_each(static_cast<const T*>(g) + layout.matrix(member) * size(), size(), wide_g);
      convert_each(static_cast<const T*>(r) + first, size(), wide_x);
      differentiate_one(wide_g, wide_x, adjoint);
      convert_each(wide_x, size(), static_cast<T*>(x) + first);
    });
  });
}

}  // namespace jax_sla
