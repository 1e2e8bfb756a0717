// Left-looking supernodal factorisation of one large matrix.
//
// A panel is made in strips of rows. A strip takes all of its updates while it is in the cache, and
// the strips of a panel at the top of the tree go to different threads.
#include "cpu/direct/blas/factor.h"
#include "cpu/direct/blas/products.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

constexpr int64_t kLeastStrip = 96, kLargestStrip = 384;
static_assert(kLargestStrip * kMaxBlockedWidth >= PanelKernels<double>::kRoom);

// Rows of a panel, counted from the top of its square.
struct Strip {
  int64_t first, end;
};

class Strips {
 public:
  // By default they depend on the rows alone, so that BLAS rounds alike on any number of threads.
  explicit Strips(int64_t rows)
      : rows_(rows),
        count_(std::max((rows + kLargestStrip - 1) / kLargestStrip,
                        std::min<int64_t>(rows / (2 * kLeastStrip) * 2, 8))) {}

  // Our own kernel rounds the same in any strip, so its strips may depend on the workers. They are
  // few, because it packs its right operand once for each.
  Strips(int64_t rows, int workers) : rows_(rows) {
    const int64_t for_each = rows / (workers * 1024) + (workers > 1 ? 2 : 1);
    count_ = std::clamp<int64_t>(rows / kLeastStrip, 1, workers * for_each);
  }

  int64_t size() const { return count_; }
  Strip operator[](int64_t k) const { return {rows_ * k / count_, rows_ * (k + 1) / count_}; }

 private:
  int64_t rows_, count_;
};

template <class T>
class BlockedLeftLooking {
  using Panel = BlockedPanel<T>;

 public:
  BlockedLeftLooking(const BlockedFactor<T>& factor, const T* slots)
      : factor_(factor),
        plan_(factor.plan),
        structure_(factor.structure),
        tree_(factor.tree),
        slots_(slots) {
    for (int worker = 0; worker < tree_.workers(); ++worker) {
      workers_.push_back({arena_.take<int32_t>(plan_.size()),
                          arena_.take<T>(kLargestStrip * kMaxBlockedWidth),
                          arena_.take<T>(kMaxBlockedWidth * kMaxBlockedWidth),
                          {}});
    }
  }

  PivotExtremes<Real<T>> run() {
    tree_.from_the_leaves(
        [&](int worker, int32_t index, bool is_top) { make(worker, index, is_top); });
    PivotExtremes<Real<T>> all;
    for (const Worker& worker : workers_) all = all + worker.pivots;
    return all;
  }

 private:
  struct alignas(64) Worker {
    int32_t* row_in_panel;  // of each row of the matrix
    T *product, *mirrored;
    PivotExtremes<Real<T>> pivots;
  };

  bool is_general() const { return structure_ == Structure::kGeneral; }

  void make(int owner, int32_t index, bool is_top) {
    const Panel panel = factor_.panel(index);
    int32_t* row_in_panel = workers_[owner].row_in_panel;
    for (int32_t j = 0; j < panel.width; ++j) row_in_panel[panel.first_column + j] = j;
    for (int32_t i = 0; i < panel.height; ++i) row_in_panel[panel.rows[i]] = panel.width + i;

    const auto in_strips = [&](Strips strips, const auto& body) {
      tree_.share(owner, is_top, strips.size(),
                  [&](int worker, int64_t k) { body(workers_[worker], strips[k]); });
    };
    const int64_t rows = panel.width + panel.height;
    const Strips updated =
        kIsComplex<T> ? Strips(rows) : Strips(rows, is_top ? tree_.workers() : 1);
    in_strips(updated, [&](const Worker& worker, Strip strip) {
      assemble(index, panel, strip);
      for (int32_t u = plan_.panels[index].first_update; u < plan_.panels[index + 1].first_update;
           ++u) {
        update(worker, plan_.updates[u], panel, row_in_panel, strip);
      }
    });
    const Square<T> square(panel, structure_);
    workers_[owner].pivots = workers_[owner].pivots + square.factor();
    in_strips(Strips(panel.height),
              [&](const Worker&, Strip strip) { finish(panel, square, strip); });
  }

  // Until it is factored, the square is stored by rows like the rest, and holds both triangles.
  void assemble(int32_t index, const Panel& panel, Strip strip) const {
    const int64_t width = panel.width, begin = strip.first * width, end = strip.end * width;
    std::fill(panel.lower + begin, panel.lower + end, T{});
    if (is_general()) std::fill(panel.upper + begin, panel.upper + end, T{});
    for (int64_t j = strip.first; j < std::min(strip.end, width); ++j) {
      panel.lower[j * width + j] = slots_[panel.first_column + j];
    }
    const T* couplings = slots_ + plan_.size();
    for (int64_t k = plan_.panels[index].first_coupling; k < plan_.panels[index + 1].first_coupling;
         ++k) {
      const int64_t at = plan_.coupling_targets[k] - plan_.panels[index].first_value;
      const bool is_inside = at >= begin && at < end;
      if (is_inside) panel.lower[at] = couplings[2 * k];
      if (!is_general()) continue;
      if (at >= width * width) {
        if (is_inside) panel.upper[at] = couplings[2 * k + 1];
      } else if (const int64_t across = at % width * width + at / width;
                 across >= begin && across < end) {
        panel.lower[across] = couplings[2 * k + 1];
      }
    }
  }

  void update(const Worker& worker, Update update, const Panel& target, const int32_t* row_in_panel,
              Strip strip) const {
    const Panel source = factor_.panel(update.source);
    const int32_t *top = plan_.rows.data() + update.first_row,
                  *bottom = source.rows + source.height;
    const auto first_from = [&](int64_t row) {
      return std::partition_point(top, bottom, [=](int32_t i) { return row_in_panel[i] < row; });
    };
    const int32_t* first = strip.first == 0 ? top : first_from(strip.first);
    const int32_t* end = strip.end == target.width + target.height ? bottom : first_from(strip.end);
    if (first == end) return;

    const auto rows_of = [&](bool upper, const int32_t* from, int64_t count) {
      return source.below(upper, from - source.rows, count);
    };
    const auto subtract = [&](bool upper, const int32_t* from, const View<T>& across) {
      const Scatter<T> to{upper ? target.upper : target.lower,
                          target.width,
                          target.first_column,
                          row_in_panel,
                          from,
                          top,
                          !is_general()};
      subtract_scattered(rows_of(upper, from, end - from), across, to, worker.product);
    };
    if (!is_general()) {  // nothing to the right of the diagonal is needed
      const View<T> columns = rows_of(false, top, std::min<int64_t>(update.columns, end - top));
      return subtract(false, first,
                      Square<T>(source, structure_).mirrored(columns, worker.mirrored));
    }
    subtract(false, first, rows_of(true, top, update.columns));
    first = std::max(first, top + update.columns);
    if (first < end) subtract(true, first, rows_of(false, top, update.columns));
  }

  // Subtracts a b^T from the target.
  static void subtract_scattered(const View<T>& a, const View<T>& b, const Scatter<T>& to,
                                 T* room) {
    if constexpr (!kIsComplex<T>) return panel_kernels<T>().subtract_scattered(a, b, to, room);
    const int64_t m = a.rows, n = b.rows, top = to.row(0), left = to.column(0);
    if (to.column(n - 1) - left == n - 1 && to.row(m - 1) - top == m - 1) {
      const View<T> block{to.values + top * to.width + left, m, n, to.width, 1};
      return multiply(block, a, b.transposed(), true);
    }
    multiply<T>({room, m, n, n, 1}, a, b.transposed(), false);
    for (int64_t i = 0; i < m; ++i, room += n) {
      T* row = to.values + to.row(i) * to.width;
      for (int64_t j = 0; j < n; ++j) row[to.column(j)] = row[to.column(j)] - room[j];
    }
  }

  // Each row of L, and each column of U, is a forward solve with the square.
  void finish(const Panel& panel, const Square<T>& square, Strip strip) const {
    const View<T> rows = panel.below(false, strip.first, strip.end - strip.first).transposed();
    conjugate_if(is_self_adjoint(structure_), rows);
    square.forward(rows, true);
    square.divide(rows);
    conjugate_if(is_self_adjoint(structure_), rows);
    if (is_general())
      square.forward(panel.below(true, strip.first, rows.columns).transposed(), false);
  }

  const BlockedFactor<T>& factor_;
  const Plan& plan_;
  Structure structure_;
  const PanelTree& tree_;
  const T* slots_;
  Arena arena_;
  std::vector<Worker> workers_;
};

}  // namespace

template <class T>
std::pair<double, double> BlockedFactor<T>::factorise(const T* slots) const {
  std::copy(slots + plan.first_outer_slot(), slots + plan.slot_count(),
            FactorParts(plan, structure, values).outer);
  const auto [least, smallest] = BlockedLeftLooking<T>(*this, slots).run();
  return {least, smallest};
}

#define JAX_SLA_INSTANTIATE(T) \
  template std::pair<double, double> BlockedFactor<T>::factorise(const T*) const;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
