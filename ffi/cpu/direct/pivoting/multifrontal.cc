// Assembles each front from the matrix and from its children, and stores its pivots as panels.
#include "cpu/direct/pivoting/multifrontal.h"

#include <atomic>
#include <optional>

#include "core/analysis/sweep_tasks.h"
#include "core/too_large.h"
#include "cpu/direct/blas/panel.h"
#include "cpu/direct/blas/tree.h"
#include "cpu/direct/pivoting/front.h"

namespace jax_sla {
namespace {

template <class T>
class Multifrontal {
 public:
  Multifrontal(const Plan& plan, const T* slots, PivotingOptions options, const Threads& threads,
               int workers)
      : plan_(plan), slots_(slots), options_(options), tree_(plan, threads, workers) {
    // The fronts take about as much room as the factor. Its offsets have 32 bits.
    const double wanted = options.most_fill * plan.triangle_size() + 16.0 * plan.size() + 4096;
    const double most = std::min<double>(options.memory / (4 * sizeof(T)), INT32_MAX);
    is_short_of_memory_ = most < wanted;
    capacity_ = static_cast<int64_t>(std::min(wanted, most));
    numbers_ = Buffer<T>(2 * capacity_ + plan.size() + std::ssize(plan.outer));
    places_.assign(workers, Indices(2 * plan.size()));
    group_panels();
  }

  std::unique_ptr<const MultifrontalFactor<T>> run() {
    tree_.from_the_leaves([&](int worker, int32_t panel, bool is_top) {
      if (node_of_[panel] != kNone && !is_full_) factor(worker, nodes_[node_of_[panel]], is_top);
    });
    if (!is_full_) return finish();
    if (!is_short_of_memory_) return nullptr;
    const double least = std::max(capacity_ + 1, plan_.triangle_size());
    throw TooLarge("a factor with pivoting", 4 * sizeof(T) * least, options_.memory, "bytes");
  }

 private:
  // A chain of panels that share a front.
  struct Node {
    int32_t first_panel, last_panel;
    int32_t first_child = kNone, sibling = kNone;
    int64_t first_value = 0;
    std::optional<Front<T>> front = {};
  };

  // A panel joins its parent if that follows it, and the front grows by only a few rows.
  void group_panels() {
    const int32_t count = static_cast<int32_t>(plan_.panel_count());
    node_of_.assign(count, kNone);
    for (int32_t first = 0, p = 0; p < count; ++p) {
      if (tree_.parent(p) == p + 1 && p + 1 < count) {
        const PanelShape parent(plan_, p + 1);
        const int64_t own = parent.first_column - plan_.panels[first].first_column;
        const int64_t padding = parent.width + parent.height - PanelShape(plan_, p).height;
        if (padding * own <=
            16 + (parent.width + parent.height) * std::min(own, parent.width) / 8) {
          continue;
        }
      }
      node_of_[p] = length(nodes_);
      nodes_.push_back({std::exchange(first, p + 1), p});
    }
    Indices owner = node_of_;
    for (int32_t p = count - 1; p >= 0; --p) {
      if (owner[p] == kNone) {
        owner[p] = owner[p + 1];
      } else if (tree_.parent(p) < count) {
        Node& parent = nodes_[owner[tree_.parent(p)]];
        nodes_[owner[p]].sibling = std::exchange(parent.first_child, owner[p]);
      }
    }
  }

  template <class Visit>
  void for_each_child(const Node& node, const Visit& visit) {
    for (int32_t k = node.first_child; k != kNone; k = nodes_[k].sibling) visit(*nodes_[k].front);
  }

  // The numbers that a front's pivots take in each triangle, with their panels' squares.
  static int64_t stored_size(int64_t order, int64_t pivots) {
    int64_t size = 0;
    for_each_panel(pivots, [&](int64_t first, int64_t width) { size += (order - first) * width; });
    return size;
  }

  template <class Visit>
  static void for_each_panel(int64_t pivots, const Visit& visit) {
    constexpr int64_t kWidth = 64;
    for (int64_t k = 0; k < pivots; k += kWidth) visit(k, std::min(kWidth, pivots - k));
  }

  void factor(int worker, Node& node, bool is_top) {
    const auto share = [&](int64_t count, const auto& task) {
      constexpr int64_t kLeastShared = 256;  // a smaller front is done before a helper wakes
      const bool is_shared = is_top && node.front->order() >= kLeastShared;
      tree_.share_with_affinity(worker, is_shared, count, [&](int, int64_t k) { task(k); });
    };
    if (!assemble(places_[worker].data(), node, share)) return void(is_full_ = true);
    Front<T>& front = *node.front;
    front.eliminate(static_cast<Real<T>>(options_.threshold), share);
    const int64_t size = stored_size(front.order(), front.pivots());
    node.first_value = used_.fetch_add(size);
    if (node.first_value + size > capacity_) return void(is_full_ = true);
    store(front, node.first_value, share);
    if (front.pivots() == front.order()) front.free_entries();
  }

  // Returns false if the front alone would pass the room for the factor.
  bool assemble(int32_t* place, Node& node, const auto& share) {
    const PanelShape last(plan_, node.last_panel);
    const int32_t first = plan_.panels[node.first_panel].first_column,
                  end = plan_.panels[node.last_panel + 1].first_column;
    int64_t summed = end - first;
    for_each_child(node, [&](const Front<T>& child) { summed += child.delayed(); });
    const int64_t order = summed + last.height, n = plan_.size();
    if (order * order > 2 * capacity_) return false;

    Indices labels(2 * order);
    for (int axis = 0; axis < 2; ++axis) {
      int32_t *const own = labels.data() + axis * order, *next = own + end - first;
      std::iota(own, next, first);
      for_each_child(node, [&](const Front<T>& child) {
        next = std::copy_n(child.labels(axis).data() + child.pivots(), child.delayed(), next);
      });
      std::copy_n(last.rows, last.height, next);
      for (int32_t k = 0; k < order; ++k) place[axis * n + own[k]] = k;
    }
    const View<T> a = node.front.emplace(std::move(labels), summed).entries();
    const int32_t *row_place = place, *column_place = place + n;

    node.front->for_each_strip(share, [&](int64_t begin, int64_t stop) {
      std::fill_n(&a(0, begin), order * (stop - begin), T{});
      for_each_child(node, [&](const Front<T>& child) {
        const View<T> rest = child.entries().from(child.pivots(), child.pivots());
        const int32_t *rows = child.labels(0).data() + child.pivots(),
                      *columns = child.labels(1).data() + child.pivots();
        for (int64_t j = 0; j < rest.columns; ++j) {
          const int64_t column = column_place[columns[j]];
          if (column < begin || column >= stop) continue;
          T* __restrict const to = &a(0, column);
          const T* from = &rest(0, j);
          for (int64_t i = 0; i < rest.rows; ++i)
            to[row_place[rows[i]]] = to[row_place[rows[i]]] + from[i];
        }
      });
    });
    for_each_child(node, [](Front<T>& child) { child.free_entries(); });

    // To search rows, the transpose is factored. Its labels that are not delayed have one place.
    const View<T> given = a.transposed(options_.searches_rows);
    const auto add = [&](int32_t i, int32_t j, T entry) { given(i, j) = given(i, j) + entry; };
    for (int32_t j = first; j < end; ++j) add(j - first, j - first, slots_[j]);
    for (int64_t k = plan_.panels[node.first_panel].first_coupling;
         k < plan_.panels[node.last_panel + 1].first_coupling; ++k) {
      const int32_t i = row_place[plan_.couplings[k].row], j = plan_.couplings[k].column - first;
      add(i, j, slots_[n + 2 * k]), add(j, i, slots_[n + 2 * k + 1]);
    }
    return true;
  }

  // In the layout of `BlockedPanel`.
  void store(const Front<T>& front, int64_t at, const auto& share) {
    const View<T> a = front.entries().transposed(options_.searches_rows);
    // A^T = L U gives A = U^T L^T, and the pivots must then move to the second factor.
    for (int64_t k = 0; options_.searches_rows && k < front.pivots(); ++k) {
      const T pivot = a(k, k), inverse = reciprocal(pivot);
      for (int64_t i = k + 1; i < a.rows; ++i)
        a(i, k) = a(i, k) * inverse, a(k, i) = a(k, i) * pivot;
    }
    for_each_panel(front.pivots(), [&](int64_t first, int64_t width) {
      const View<T> rest = a.from(first, first);
      share(2, [&](int64_t side) {
        T* to = numbers_.data() + side * capacity_ + at;
        const View<T> from = rest.transposed(side);
        for (int64_t j = 0; side == 0 && j < width; ++j) {
          for (int64_t i = 0; i < width; ++i) to[j * width + i] = from(i, j);
        }
        for (int64_t i = width; i < from.rows; ++i) {
          for (int64_t j = 0; j < width; ++j) to[i * width + j] = from(i, j);
        }
      });
      at += rest.rows * width;
    });
  }

  // Numbers the pivots in the order of the fronts, and makes the factor's plan.
  std::unique_ptr<const MultifrontalFactor<T>> finish() {
    const auto labels = [&](const Node& node, int axis) {
      return node.front->labels(axis != options_.searches_rows);
    };
    Indices step_of[2] = {Indices(plan_.size()), Indices(plan_.size())};
    int32_t steps = 0;
    double smallest = 1;
    for (const Node& node : nodes_) {
      for (int64_t k = 0; k < node.front->pivots(); ++k, ++steps) {
        for (int axis = 0; axis < 2; ++axis) step_of[axis][labels(node, axis)[k]] = steps;
      }
      smallest = smaller<double>(node.front->smallest_pivot(), smallest);
    }

    PlanTables<OwnedTable> made;
    made.summary = {{Storage::kBlocked, 0, 0, plan_.summary[0].multiply_adds}};
    made.row_position = pick(step_of[0], plan_.row_position);
    made.column_position = pick(step_of[1], plan_.column_position);
    for (const auto [i, j] : plan_.outer) made.outer.push_back({step_of[0][i], step_of[1][j]});
    const BlockStage* stage = plan_.stages.data();
    steps = 0;
    for (const Node& node : nodes_) {
      if (node.first_panel == stage->first_panel) {
        made.stages.push_back({length(made.panels), stage++->first_outer, 0});
      }
      int64_t at = node.first_value;
      for_each_panel(node.front->pivots(), [&](int64_t first, int64_t width) {
        made.panels.push_back({steps, length(made.rows), static_cast<int32_t>(at), 0, 0, 0});
        for (int axis = 0; axis < 2; ++axis) {
          for (int32_t label : labels(node, axis).subspan(first + width)) {
            (axis ? made.columns : made.rows).push_back(step_of[axis][label]);
          }
        }
        steps += width, at += (node.front->order() - first) * width;
      });
    }
    made.stages.push_back({length(made.panels), length(made.outer), 0});
    made.panels.push_back({steps, length(made.rows), static_cast<int32_t>(capacity_), 0, 0, 0});
    cut_into_tasks(made);

    // The rows have been exchanged already, so the panels have no pivots of their own.
    T* const outer = std::fill_n(numbers_.data() + 2 * capacity_, plan_.size(), T{});
    std::copy(slots_ + plan_.first_outer_slot(), slots_ + plan_.slot_count(), outer);
    return std::make_unique<MultifrontalFactor<T>>(flatten_tables(Plan::kLayoutTag, made),
                                                   std::move(numbers_), smallest);
  }

  const Plan& plan_;
  const T* slots_;
  PivotingOptions options_;
  PanelTree tree_;
  std::vector<Node> nodes_;
  Indices node_of_;              // for the last panel of each
  std::vector<Indices> places_;  // for each worker: of each row in its front, and then each column
  Buffer<T> numbers_;
  int64_t capacity_;  // of each triangle
  std::atomic<int64_t> used_{0};
  std::atomic<bool> is_full_{false};
  bool is_short_of_memory_;
};

}  // namespace

template <class T>
auto MultifrontalFactor<T>::make(const Plan& plan, const T* slots, PivotingOptions options,
                                 const Threads& threads, int workers)
    -> std::unique_ptr<const MultifrontalFactor> {
  return Multifrontal<T>(plan, slots, options, threads, workers).run();
}

#define JAX_SLA_INSTANTIATE(T)                                                      \
  template auto MultifrontalFactor<T>::make(const Plan&, const T*, PivotingOptions, \
                                            const Threads&, int)                    \
      -> std::unique_ptr<const MultifrontalFactor>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)
#undef JAX_SLA_INSTANTIATE

}  // namespace jax_sla
