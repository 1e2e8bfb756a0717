// Computes inaccurate determinants again, each time in a slower and more precise way.
#include <algorithm>
#include <memory>
#include <tuple>

#include "core/checks/tolerances.h"
#include "core/irregular.h"
#include "cpu/direct/pivoting/precise_determinant.h"
#include "cpu/direct/pivoting/solver.h"
#include "cpu/direct/widening.h"

namespace jax_sla {
namespace {

// Members are taken in parts, which keeps the copies of their values small.
constexpr int64_t kValuesAtOnce = 1 << 22;
constexpr int kNearbyMatrices = 3;
// In twice the precision, for each multiply-add of a triangular factor. The limit is about a
// minute.
constexpr double kPreciseNanoseconds = 50, kMostPreciseMultiplyAdds = 0x1p30;
// A result that is already ok is worth only about a second more.
constexpr double kQuickPreciseMultiplyAdds = 0x1p24;

template <class T>
class Review {
  using X = Real<T>;
  using W = InDouble<T>;
  using Members = std::span<const int64_t>;

 public:
  Review(const DirectJob& job, const Threads& threads, double memory)
      : job_(job),
        out_(job.determinants),
        threads_(threads),
        memory_(memory),
        count_(job.plan.value_count()),
        gradient_size_(out_.gradient ? count_ : 0) {}

  void run() const {
    constexpr bool kCanWiden = !std::is_same_v<T, W>;
    std::vector<int64_t> members;
    for (int64_t member = 0; member < job_.layout.members(); ++member) {
      const bool is_found = out_.status[member] == Status::kSuccess;
      if (is_found && !(error(member) <= kTargetError<T>)) members.push_back(member);
    }
    const size_t most = std::max<int64_t>(kValuesAtOnce / (count_ + 1), 1);
    for (size_t first = 0; first < members.size(); first += most) {
      const Members part(&members[first], std::min(most, members.size() - first));
      kCanWiden ? widen(part, job_.structure) : measure(part);
    }
    if constexpr (!kCanWiden) {
      const bool is_quick = job_.plan.summary[0].multiply_adds <= kQuickPreciseMultiplyAdds;
      const X enough = is_quick ? kTargetError<T> : kWorstError<T>;
      std::erase_if(members, [&](int64_t member) { return error(member) <= enough; });
      find_precisely(members);
    }
    for (int64_t member : members) {
      if (!(error(member) >= 0)) error(member) = Limits<T>::infinity();
      if (error(member) > kWorstError<T>) out_.status[member] = Status::kIllConditioned;
    }
  }

 private:
  struct Results {
    std::vector<W> sign, gradient;
    std::vector<double> log_size, error;
    std::vector<Status> status;
  };

  T& sign(int64_t member) const { return static_cast<T*>(out_.sign)[member]; }
  X& log_size(int64_t member) const { return static_cast<X*>(out_.log_size)[member]; }
  X& error(int64_t member) const { return static_cast<X*>(out_.error)[member]; }
  T* gradient(int64_t member) const {
    return static_cast<T*>(out_.gradient) + member * gradient_size_;
  }

  Results results_for(int64_t size) const {
    return {std::vector<W>(size), std::vector<W>(size * gradient_size_), std::vector<double>(size),
            std::vector<double>(size), std::vector<Status>(size)};
  }

  // In double precision, with value k of each member multiplied by factor(k).
  Results find_again(Members members, Structure structure, const auto& factor) const {
    const int64_t size = std::ssize(members), shape[] = {size};
    std::vector<W> values;
    values.reserve(size * count_);
    for (int64_t member : members) {
      const T* given = static_cast<const T*>(job_.values) + member * count_;
      for (int64_t k = 0; k < count_; ++k) values.push_back(cast<W>(given[k]) * factor(k));
    }
    Results found = results_for(size);
    const auto pivoted = std::make_unique<bool[]>(size);
    DirectJob again{job_.plan, structure, kDoubleDType<T>, BatchLayout(shape, shape, 0),
                    values.data()};
    again.determinants = {.sign = found.sign.data(),
                          .log_size = found.log_size.data(),
                          .status = found.status.data(),
                          .pivoted = pivoted.get(),
                          .error = found.error.data(),
                          .gradient = out_.gradient ? found.gradient.data() : nullptr,
                          .is_order_odd = out_.is_order_odd,
                          .needs_review = !std::is_same_v<T, W>};
    run_direct(again, threads_, memory_);
    return found;
  }

  void adopt(int64_t member, const Results& found, int64_t i) const {
    sign(member) = cast<T>(found.sign[i]);
    if (!kIsComplex<T> || is_self_adjoint(job_.structure)) {
      sign(member) = from_real<T>(signed_like<X>(real_part(sign(member)), 1));
    }
    log_size(member) = static_cast<X>(found.log_size[i]);
    error(member) = static_cast<X>(found.error[i]) + Limits<T>::epsilon();
    convert_each(found.gradient.data() + i * gradient_size_, gradient_size_, gradient(member));
  }

  // How far result i is from a determinant and its gradient. It is infinite in the place of NaN.
  double distance(const Results& found, int64_t i, W sign, double log_size,
                  const auto* gradient) const {
    Peak<W> size, change;
    for (int64_t k = 0; k < gradient_size_; ++k) {
      size.add(cast<W>(gradient[k]));
      change.add(cast<W>(gradient[k]) - found.gradient[i * gradient_size_ + k]);
    }
    const double sum = std::abs(found.log_size[i] - log_size) + magnitude(found.sign[i] - sign) +
                       change.value() / (size.value() + Limits<W>::min());
    return sum >= 0 ? sum : Limits<W>::infinity();
  }

  void widen(Members members, Structure structure) const {
    const Results found = find_again(members, structure, [](int64_t) { return 1.0; });
    std::vector<int64_t> asymmetric;  // by more than double precision allows
    for (size_t i = 0; i < members.size(); ++i) {
      const int64_t member = members[i];
      if (found.status[i] == Status::kNotSymmetric) asymmetric.push_back(member);
      if (!(found.error[i] < Limits<T>::infinity())) continue;
      adopt(member, found, i);
    }
    if (!asymmetric.empty()) widen(asymmetric, Structure::kGeneral);
  }

  // Changing the last bits of the values changes every rounding error. The results then differ by
  // about as much as each is wrong.
  void measure(Members members) const {
    for (int64_t member : members) error(member) = Limits<T>::epsilon();
    for (int trial = 0; trial < kNearbyMatrices; ++trial) {
      const Results found = find_again(members, job_.structure, [&](int64_t k) {
        return 1 + (4 * irregular<W>(trial * count_ + k) - 2) * Limits<W>::epsilon();
      });
      for (size_t i = 0; i < members.size(); ++i) {
        const int64_t member = members[i];
        const double gap =
            distance(found, i, cast<W>(sign(member)), log_size(member), gradient(member));
        error(member) = std::max<X>(error(member), 2 * gap);
      }
    }
  }

  // Two multiples of a matrix are rounded in different ways, and so measure the error.
  void find_precisely(Members members) const {
    const double work = job_.plan.summary[0].multiply_adds;
    if (members.empty() || work > kMostPreciseMultiplyAdds) return;
    const int useful = threads_.worth_using(kPreciseNanoseconds * work * members.size());
    const int workers = static_cast<int>(std::min<int64_t>(useful, std::ssize(members)));
    threads_.for_each(workers, std::ssize(members), [&](int, int64_t k) {
      const int64_t member = members[k];
      Results found = results_for(2);
      for (int i = 0; i < 2; ++i) {
        PreciseDeterminant<T> precise(
            job_.plan, static_cast<const T*>(job_.values) + member * count_, i ? 0.7 : 1);
        if (!precise.factorise(memory_ / workers)) return;
        std::tie(found.sign[i], found.log_size[i]) = precise.sign_and_log_size();
        found.sign[i] = found.sign[i] * (out_.is_order_odd ? -1.0 : 1.0);
        if (out_.gradient) precise.find_gradient(&found.gradient[i * gradient_size_]);
      }
      const double gap =
          distance(found, 1, found.sign[0], found.log_size[0], found.gradient.data());
      found.error[0] = 4 * gap + job_.plan.size() * Limits<T>::epsilon();
      if (found.error[0] < error(member)) adopt(member, found, 0);
    });
  }

  const DirectJob& job_;
  const Determinants& out_;
  const Threads& threads_;
  double memory_;
  int64_t count_, gradient_size_;
};

}  // namespace

void review_determinants(const DirectJob& job, const Threads& threads, double memory) {
  with_dtype(job.dtype, [&]<class T>() { Review<T>(job, threads, memory).run(); });
}

}  // namespace jax_sla
