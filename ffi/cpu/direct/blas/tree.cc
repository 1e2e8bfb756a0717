// Cuts the tree of panels into subtrees of about equal work.
#include "cpu/direct/blas/tree.h"

#include <queue>

namespace jax_sla {
namespace {

// A panel's work in multiply-adds, with allowances for memory traffic and for calls of BLAS.
double work_of(const Plan& plan, int32_t index) {
  const PanelShape panel(plan, index);
  const double rows = panel.width + panel.height;
  double work = panel.width * rows * (panel.width + 100.0);
  if (!plan.is_blocked()) return work + 5000 + rows * rows * (panel.width + 30);  // for its front
  for (int32_t u = plan.panels[index].first_update; u < plan.panels[index + 1].first_update; ++u) {
    const Update update = plan.updates[u];
    const Panel* source = &plan.panels[update.source];
    const double depth = source[1].first_column - source->first_column;
    work += 5000 + (source[1].first_row - update.first_row) * (depth + 30) * update.columns;
  }
  return work;
}

}  // namespace

PanelTree::PanelTree(const Plan& plan, const Threads& threads, int workers)
    : threads_(threads), workers_(workers) {
  const auto count = static_cast<int32_t>(plan.panel_count());
  Indices panel_of(plan.size());
  Indices& parent = parent_ = Indices(count, count);
  for (int32_t p = count - 1; p >= 0; --p) {
    const PanelShape panel(plan, p);
    std::fill_n(&panel_of[panel.first_column], panel.width, p);
    if (panel.height > 0) parent[p] = panel_of[panel.rows[0]];
  }
  std::vector<double> work(count + 1);
  for (int32_t p = 0; p < count; ++p) work[parent[p]] += work[p] += work_of(plan, p);
  const Lists children = collect_lists(count + 1, [&](auto add) {
    for (int32_t p = 0; p < count; ++p) add(parent[p], p);
  });

  // The largest subtree gives up its root, until the others can even out the workers' loads.
  std::priority_queue<std::pair<double, int32_t>> roots;
  double total = 0;
  const auto split = [&](int32_t node) {
    for (int32_t child : children[node]) roots.emplace(work[child], child), total += work[child];
  };
  split(count);
  while (workers > 1 && !roots.empty() && roots.top().first > total / (3 * workers)) {
    const int32_t largest = roots.top().second;
    roots.pop();
    total -= work[largest];
    top_.push_back(largest);
    split(largest);
  }
  std::ranges::sort(top_);

  // Small subtrees are dealt out in turn, so that there are few tasks and each is claimed alone.
  const auto tasks = static_cast<int32_t>(std::min<size_t>(roots.size(), 32 * workers));
  Indices task_of(count + 1, kNone);
  for (int32_t k = 0; !roots.empty(); roots.pop()) task_of[roots.top().second] = k++ % tasks;
  for (int32_t p = count - 1; p >= 0; --p) {
    if (task_of[p] == kNone) task_of[p] = task_of[parent[p]];
  }
  subtrees_ = collect_lists(tasks, [&](auto add) {
    for (int32_t p = 0; p < count; ++p) {
      if (task_of[p] != kNone) add(task_of[p], p);
    }
  });
}

}  // namespace jax_sla
