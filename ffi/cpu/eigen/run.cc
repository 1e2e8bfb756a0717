// Spreads the eigenvalue kernels over threads, and steers the filtered iteration.
#include <algorithm>
#include <numeric>
#include <optional>

#include "core/too_large.h"
#include "cpu/crew.h"
#include "cpu/eigen/job.h"
#include "cpu/eigen/measure_job.h"

namespace jax_sla {
namespace {

// These two are those of `_eigen/separation.py`, so that the check which follows is passed.
constexpr double kWideGap = 1.0 / 32, kCutShare = 0.25;
// A little more, so that a cut made early is still far enough out when the values are final.
constexpr double kEarlyCutShare = 0.3;
// If the values of a block differ by less than this factor, a nearer shift will serve better.
constexpr double kLeastSpread = 1.25;
constexpr int kMostDegree = 32, kMostStalls = 3;

struct MemberCost {
  int64_t order;
  double nanoseconds, bytes;
};

// Threads take whole members while those divide among them and fit, and share the rows of the rest.
void spread(const auto& job, auto kernel, MemberCost each, const Threads& threads, double memory) {
  if (each.bytes > memory) {
    throw TooLarge("the vectors of one eigenproblem", each.bytes, memory, "bytes");
  }
  const int useful = threads.worth_using(job.members * each.nanoseconds);
  int workers =
      static_cast<int>(std::min<double>({1.0 * useful, 1.0 * job.members, memory / each.bytes}));
  if (job.members < 4 * workers) workers = std::gcd(workers, static_cast<int>(job.members));
  const int helpers = each.order < 2048 ? 1 : useful / workers;
  std::optional<Crew> crew;
  if (workers == 1 && helpers > 1) crew.emplace(threads, helpers);
  kernel(job, crew ? crew->threads() : threads, workers, helpers);
}

}  // namespace

OrderedMass::OrderedMass(const Plan& plan, std::span<const int32_t> indices)
    : start(plan.size() + 1) {
  const int64_t n = plan.size(), count = std::ssize(indices) / 2;
  if (count == 0) {
    std::iota(start.begin(), start.end(), 0);
    index.assign(start.begin(), start.end() - 1), source.assign(n, -1);
    return;
  }
  for (int32_t i : indices) {
    if (i < 0 || i >= n) throw std::invalid_argument("an index of M is out of range");
  }
  for (int64_t k = 0; k < count; ++k) ++start[plan.row_position[indices[k]] + 1];
  std::partial_sum(start.begin(), start.end(), start.begin());
  Indices next = start;
  index.resize(count), source.resize(count);
  for (int32_t k = 0; k < count; ++k) {
    const int32_t place = next[plan.row_position[indices[k]]]++;
    index[place] = plan.row_position[indices[count + k]], source[place] = k;
  }
  for (int64_t i = 0; i < n; ++i)
    is_diagonal = is_diagonal && start[i + 1] == i + 1 && index[i] == i;
}

Filter FilterChoice::next(const std::vector<double>& theta, const std::vector<double>& residuals) {
  const int64_t p = std::ssize(theta);
  const auto gap_after = [&](int64_t count) {
    return 1 - std::abs(theta[count] / theta[count - 1]);
  };
  int64_t inner = job_.wanted;
  for (int64_t count = inner; count < p && gap_after(inner) < kWideGap; ++count) {
    if (gap_after(count) > gap_after(inner)) inner = count;
  }
  const double gap = std::max(gap_after(inner), std::sqrt(epsilon_));
  const double allowed = std::max(job_.tolerance * gap * kCutShare, 16 * epsilon_);
  const double excess = *std::max_element(&residuals[0], &residuals[inner]) / allowed;
  // The next value must be known well enough to place a cut before it.
  const bool knows_gap = residuals[inner] * residuals[inner] <= std::max(gap, kWideGap) / 8;
  // Ritz values lie beyond the true ones, by about the squares of their residuals over their gaps.
  if (rounds_ > 0 && residuals[inner] * residuals[inner] <= gap_after(inner) / 16) {
    cut_ = (1 - kEarlyCutShare) / theta[inner - 1] + kEarlyCutShare / theta[inner];
  }

  ++rounds_;
  stalls_ = excess < 0.9 * least_excess_ ? 0 : stalls_ + 1;
  least_excess_ = std::min(least_excess_, excess);
  const bool is_far = job_.structure == Structure::kPositiveDefinite && rounds_ > 2 &&
                      theta[0] < kLeastSpread * theta[p - 1];
  if ((excess <= 1 && knows_gap) || stalls_ > kMostStalls || is_far) return {};

  for (double each : theta) has_both_signs_ |= (each < 0) != (theta[0] < 0);
  const double edge = std::copysign(theta[p - 1], theta[0]);
  Filter filter{0, has_both_signs_ ? 0 : edge / 2, std::abs(has_both_signs_ ? edge : edge / 2)};
  const auto growth = [&](int64_t j) {
    return std::acosh(std::max(std::abs(theta[j] - filter.centre) / filter.radius, 1 + 1e-9));
  };
  // Each vector holds a little of every leading eigenvector, which must not come to swamp it.
  double degree = std::ceil(std::log(2 * std::max(excess, 4.0)) / growth(inner - 1));
  for (int64_t j = 0; j < p; ++j) {
    const double share = std::clamp(residuals[j], std::sqrt(epsilon_), 1.0);
    degree = std::min(degree, std::log(std::pow(epsilon_, -0.25) / share) / growth(j));
  }
  // The first estimates of the edge are far too low, so the first filters are short.
  filter.degree =
      static_cast<int>(std::clamp<double>(degree, 1, std::min(3 * rounds_, kMostDegree)));
  return filter;
}

void run_filtered_iteration(const FilterJob& job, const Threads& threads, double memory) {
  const Plan& plan = job.plan;
  // Half the size of the factor is for its copy in single precision.
  const double numbers = 4.0 * (job.width + 16) * plan.size() + 0.5 * plan.triangle_size();
  const double bytes = number_bytes(job.dtype) * (numbers + 1.5 * job.mass_count);
  spread(job, usable_kernels().back()->run_filter,
         {plan.size(), 20.0 * plan.triangle_size(), bytes}, threads, memory);
}

void run_measures(const MeasureJob& job, const Threads& threads, double memory) {
  const double bytes = number_bytes(job.dtype) * 4.0 * (job.width + 16) * job.n;
  const double nanoseconds = 1.0 * job.width * (job.a.index.size() + job.width * job.n / 4);
  spread(job, usable_kernels().back()->run_measure, {job.n, nanoseconds, bytes}, threads, memory);
}

}  // namespace jax_sla
