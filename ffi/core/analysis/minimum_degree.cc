// Approximate minimum degree on the quotient graph. An eliminated node lives on as a clique of
// its neighbours, so fill is never formed, and nodes with equal neighbourhoods merge into one.
#include "core/analysis/minimum_degree.h"

#include <cmath>
#include <utility>

#include "core/interrupt.h"

namespace jax_sla {
namespace {

// A node joined to much of the graph would make every step slow, and goes last anyway.
double dense_degree(int32_t nodes) { return std::max(16.0, 10 * std::sqrt(nodes)); }

// Nodes by score, last in first out among equals.
class ScoreQueue {
 public:
  explicit ScoreQueue(int32_t nodes) : next_(nodes), previous_(nodes), score_(nodes) {}

  void insert(int32_t node, int32_t score) {
    if (score >= std::ssize(head_)) head_.resize(score + size_t{1}, kNone);
    score_[node] = score;
    previous_[node] = kNone;
    next_[node] = std::exchange(head_[score], node);
    if (next_[node] != kNone) previous_[next_[node]] = node;
    lowest_ = std::min(lowest_, score);
  }

  void remove(int32_t node) {
    (previous_[node] == kNone ? head_[score_[node]] : next_[previous_[node]]) = next_[node];
    if (next_[node] != kNone) previous_[next_[node]] = previous_[node];
  }

  int32_t pop() {
    while (head_[lowest_] == kNone) ++lowest_;
    const int32_t node = head_[lowest_];
    remove(node);
    return node;
  }

 private:
  Indices head_, next_, previous_, score_;
  int32_t lowest_ = 0;
};

class QuotientGraph {
 public:
  // Each node is linked either to its neighbours, or to `cliques`, whose names follow the nodes'.
  QuotientGraph(const Lists& graph, PivotScore score, const Lists* cliques = nullptr)
      : score_(score),
        links_(graph.items),
        nodes_(graph.size()),
        cliques_(graph.size() + (cliques ? cliques->size() : 0)),
        queue_(graph.size()),
        marks_(cliques_.size(), -1),
        remaining_(graph.size()) {
    for (int32_t v = 0; v < graph.size(); ++v) {
      Node& node = nodes_[v];
      node.begin = graph.start[v];
      node.link_count = node.degree = static_cast<int32_t>(graph[v].size());
      node.last_merged = v;
      if (node.degree > dense_degree(graph.size())) {
        node.weight = 0;
        dense_.push_back(v);
        --remaining_;
      }
    }
    if (cliques) start_from(*cliques);
    for (int32_t v = 0; v < graph.size(); ++v) {
      if (nodes_[v].weight > 0) queue_.insert(v, nodes_[v].degree);
    }
  }

  Indices eliminate_all() && {
    while (remaining_ > 0) {
      Interruptible::check();
      const int32_t pivot = queue_.pop();
      retire(pivot);
      Indices front = gather_front(pivot);
      measure_cliques(pivot, front);
      signatures_.clear();
      for (int32_t v : front) prune_links(v, pivot);
      merge_twins();
      form_clique(pivot, std::move(front));
    }
    order_.insert(order_.end(), dense_.begin(), dense_.end());
    return std::move(order_);
  }

 private:
  struct Node {
    int64_t begin = 0;         // of its links: first cliques, then neighbours in none of them
    int32_t clique_count = 0;  // how many of the links are cliques
    int32_t link_count = 0;
    int32_t weight = 1;     // original nodes that it stands for; 0 once merged or eliminated
    int32_t degree = 0;     // upper bound on the weight of its neighbours
    int32_t front = kNone;  // the last pivot that it was next to
    int32_t next_merged = kNone, last_merged = kNone;
  };

  struct Clique {
    Indices members;
    int32_t weight = 0;   // of the members; 0 once a larger clique has absorbed it
    int32_t outside = 0;  // of the members that are not next to the pivot `measured_for`
    int32_t measured_for = kNone;
  };

  std::span<int32_t> links(const Node& node) {
    return {links_.data() + node.begin, static_cast<size_t>(node.link_count)};
  }

  void start_from(const Lists& cliques) {
    for (int32_t c = 0; c < cliques.size(); ++c) {
      Clique& clique = cliques_[nodes_.size() + c];
      for (int32_t v : cliques[c]) {
        if (nodes_[v].weight > 0) clique.members.push_back(v), ++clique.weight;
      }
    }
    for (Node& node : nodes_) {
      int64_t degree = 0;
      for (int32_t c : links(node)) degree += cliques_[c].weight - 1;
      node.clique_count = node.link_count;
      node.degree = static_cast<int32_t>(std::min<int64_t>(degree, remaining_ - 1));
    }
  }

  void retire(int32_t v) {
    remaining_ -= std::exchange(nodes_[v].weight, 0);
    for (; v != kNone; v = nodes_[v].next_merged) order_.push_back(v);
  }

  // The pivot's neighbours. They become a clique that absorbs all those the pivot was in.
  Indices gather_front(int32_t pivot) {
    Indices front;
    const auto add = [&](std::span<const int32_t> candidates) {
      for (int32_t v : candidates) {
        if (nodes_[v].weight == 0 || std::exchange(nodes_[v].front, pivot) == pivot) continue;
        queue_.remove(v);
        front.push_back(v);
      }
    };
    const Node& node = nodes_[pivot];
    for (int32_t c : links(node).first(node.clique_count)) {
      add(cliques_[c].members);
      cliques_[c] = {};
    }
    add(links(node).subspan(node.clique_count));
    return front;
  }

  void measure_cliques(int32_t pivot, const Indices& front) {
    for (int32_t v : front) {
      const Node& node = nodes_[v];
      for (int32_t c : links(node).first(node.clique_count)) {
        Clique& clique = cliques_[c];
        if (std::exchange(clique.measured_for, pivot) != pivot) clique.outside = clique.weight;
        clique.outside -= node.weight;
      }
    }
  }

  // Drops the links that the new clique covers, and bounds the degree outside that clique.
  void prune_links(int32_t v, int32_t pivot) {
    Node& node = nodes_[v];
    const auto all = links(node);
    int32_t kept = 0;
    int64_t outside = 0;
    uint32_t signature = 0;
    const auto keep = [&](int32_t link, int32_t weight) {
      all[kept++] = link;
      outside += weight;
      signature += static_cast<uint32_t>(link);
    };
    for (int32_t c : all.first(node.clique_count)) {
      if (cliques_[c].weight > 0 && cliques_[c].outside > 0) {
        keep(c, cliques_[c].outside);
      } else {
        cliques_[c] = {};
      }
    }
    const int32_t kept_cliques = kept;
    for (int32_t u : all.subspan(node.clique_count)) {
      if (nodes_[u].weight > 0 && nodes_[u].front != pivot) keep(u, nodes_[u].weight);
    }
    if (kept == 0) return retire(v);  // it follows the pivot at no cost

    // The link by which v met the pivot was dropped, so there is room for the new clique.
    all[kept] = all[kept_cliques];
    all[kept_cliques] = all[0];
    all[0] = pivot;
    node.clique_count = kept_cliques + 1;
    node.link_count = kept + 1;
    node.degree = static_cast<int32_t>(std::min<int64_t>(node.degree, outside));
    signatures_.emplace_back(signature, v);
  }

  void merge_twins() {
    std::sort(signatures_.begin(), signatures_.end());
    for (size_t a = 0; a < signatures_.size(); ++a) {
      Node& node = nodes_[signatures_[a].second];
      for (size_t b = a + 1; node.weight > 0 && b < signatures_.size(); ++b) {
        if (signatures_[b].first != signatures_[a].first) break;
        Node& twin = nodes_[signatures_[b].second];
        if (twin.weight == 0 || !same_links(node, twin)) continue;
        node.weight += std::exchange(twin.weight, 0);
        nodes_[node.last_merged].next_merged = signatures_[b].second;
        node.last_merged = twin.last_merged;
      }
    }
  }

  bool same_links(const Node& a, const Node& b) {
    if (a.link_count != b.link_count || a.clique_count != b.clique_count) return false;
    ++mark_;
    for (int32_t link : links(a)) marks_[link] = mark_;
    const auto others = links(b);
    return std::all_of(others.begin(), others.end(), [&](int32_t l) { return marks_[l] == mark_; });
  }

  void form_clique(int32_t pivot, Indices front) {
    std::erase_if(front, [&](int32_t v) { return nodes_[v].weight == 0; });
    Clique& clique = cliques_[pivot];
    for (int32_t v : front) clique.weight += nodes_[v].weight;
    for (int32_t v : front) {
      Node& node = nodes_[v];
      const int64_t reach = std::min<int64_t>(int64_t{node.degree} + clique.weight, remaining_);
      node.degree = static_cast<int32_t>(reach) - node.weight;
      queue_.insert(v, score(node, clique.weight - node.weight));
    }
    clique.members = std::move(front);
  }

  // `joined` of the node's neighbours are already a clique, and so cause no fill. The square root
  // keeps the range of scores small. The factor of 16 resolves ties, and lets nodes that still have
  // their first score, a plain degree, go early. The mesh is then thinned evenly before cliques
  // grow, which saves a third of the work in 2D.
  int32_t score(const Node& node, double joined) const {
    if (score_ == PivotScore::kDegree) return node.degree;
    const double degree = node.degree;
    return static_cast<int32_t>(16 * std::sqrt((degree * degree - joined * joined) / node.weight));
  }

  PivotScore score_;
  Indices links_;
  std::vector<Node> nodes_;
  std::vector<Clique> cliques_;  // a new one is named after the pivot that made it
  ScoreQueue queue_;
  std::vector<std::pair<uint32_t, int32_t>> signatures_;
  std::vector<int64_t> marks_;
  int64_t mark_ = 0;
  int32_t remaining_;
  Indices order_, dense_;
};

}  // namespace

Indices minimum_degree_order(const Lists& graph, PivotScore score) {
  return QuotientGraph(graph, score).eliminate_all();
}

// Each row is a clique. A dense one would hide all the others, so it is left out.
Indices column_order(const Lists& columns) {
  const int32_t n = columns.size();
  Indices length(n);
  for (int32_t row : columns.items) ++length[row];
  const auto for_each_entry = [&](auto visit) {
    for (int32_t column = 0; column < n; ++column) {
      for (int32_t row : columns[column]) {
        if (length[row] <= dense_degree(n)) visit(row, column);
      }
    }
  };
  const Lists rows = collect_lists(n, for_each_entry);
  const Lists links = collect_lists(n, [&](auto add) {
    for_each_entry([&](int32_t row, int32_t column) { add(column, n + row); });
  });
  return QuotientGraph(links, PivotScore::kDegree, &rows).eliminate_all();
}

}  // namespace jax_sla
