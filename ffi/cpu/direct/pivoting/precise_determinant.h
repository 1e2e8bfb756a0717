// A determinant and the gradient of its logarithm, by sparse elimination in twice the precision.
// It is slow, and only for a matrix whose determinant plain arithmetic cannot find.
#pragma once

#include <algorithm>
#include <numbers>
#include <vector>

#include "core/analysis/lists.h"
#include "core/analysis/plan.h"
#include "core/checks/extra_precision.h"
#include "core/interrupt.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class PreciseDeterminant {
  using Number = PreciseSum<T>;

 public:
  // The elimination works on `multiple` times the matrix. Only rounding errors depend on that.
  PreciseDeterminant(const Plan& plan, const T* values, double multiple)
      : plan_(plan),
        multiple_(multiple),
        rows_(plan.size()),
        steps_(plan.size()),
        row_exponent_(plan.size(), kNoExponent),
        column_exponent_(plan.size(), kNoExponent) {
    choose_scales(values);
    load(values);
  }

  // Fails if the matrix is singular, or if the factor would pass `memory` bytes.
  bool factorise(double memory) {
    for (int32_t i = 0; i < plan_.size(); ++i) steps_[rows_[i].next().column].rows.push_back(i);
    double entries = 0;
    for (Step& step : steps_) {
      Interruptible::check();
      if (!choose_pivot(step)) return false;
      for (int32_t i : step.rows) {
        if (!eliminate(rows_[i], rows_[step.pivot_row])) return false;
        steps_[rows_[i].next().column].rows.push_back(i);
      }
      entries += std::ssize(step.rows) + std::ssize(rows_[step.pivot_row].rest());
      if (entries * kBytesPerEntry > memory) return false;
    }
    return true;
  }

  // The sign is that for the plan's order.
  std::pair<T, double> sign_and_log_size() const {
    Indices pivot_rows;
    for (const Step& step : steps_) pivot_rows.push_back(step.pivot_row);
    T sign = from_real<T>(is_odd(pivot_rows) ? -1 : 1);
    double mantissa = 1, exponent = 0;
    for (int32_t k = 0; k < plan_.size(); ++k) {
      const T pivot = rows_[steps_[k].pivot_row].next().value.high;
      const double unit = normaliser(magnitude(pivot));
      const double size = std::sqrt(squared_modulus(pivot * unit)) / unit;
      int own;
      sign = sign * (pivot * (1 / size));
      mantissa = std::frexp(mantissa * size / multiple_, &own);
      exponent += own + row_exponent_[k] + column_exponent_[k];
    }
    return {sign, std::log(mantissa) + std::numbers::ln2 * exponent};
  }

  // Differentiates the elimination in reverse, which gives the inverse on the factor's pattern.
  void find_gradient(T* gradient) {
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      Interruptible::check();
      const std::span<Entry> pivot_row = rows_[step->pivot_row].rest();
      Entry& pivot = pivot_row[0];
      pivot.slope = quotient({from_real<T>(1)}, pivot.value);
      for (int32_t i : step->rows) {
        Entry* const multiplier = &rows_[i].at(pivot.column);
        const Entry* target = multiplier;
        Number sum;
        for (Entry& source : pivot_row.subspan(1)) {
          while (target->column < source.column) ++target;
          subtract(sum, target->slope, source.value);
          subtract(source.slope, target->slope, multiplier->value);
        }
        multiplier->slope = quotient(sum, pivot.value);
        subtract(pivot.slope, multiplier->slope, multiplier->value);
      }
    }
    for (int64_t k = 0; k < plan_.value_count(); ++k) {
      const Coupling place = place_of(k);
      gradient[k] = is_outer(k)
                        ? T{}
                        : scaled(rows_[place.row].at(place.column).slope.high * multiple_, place);
    }
  }

 private:
  struct Entry {
    int32_t column;
    Number value{}, slope{};  // the second is the derivative of log det in this entry
  };

  // Its entries are sorted by column. The first `done` of them have become multipliers.
  struct Row {
    std::vector<Entry> entries;
    size_t done = 0;

    const Entry& next() const { return entries[done]; }
    std::span<Entry> rest() { return std::span(entries).subspan(done); }
    Entry& at(int32_t column) {
      return *std::ranges::lower_bound(entries, column, {}, &Entry::column);
    }
  };

  struct Step {
    int32_t pivot_row;
    std::vector<int32_t> rows;  // the others that have an entry in its column
  };

  static constexpr int kNoExponent = -10'000;
  static constexpr double kBytesPerEntry = 2 * sizeof(Entry);  // vectors keep room to grow
  // There are digits to spare for growth, so the plan's order is kept unless its pivot is tiny.
  static constexpr double kPivotThreshold = 0x1p-8;

  static void subtract(Number& sum, Number a, Number b) {
    sum.subtract_product(a.high, b.high);
    sum.low = sum.low - (a.high * b.low + a.low * b.high);
    // After cancellation `low` may be the larger part, which `normalised` does not allow.
    Number tidy{sum.high};
    tidy.add(sum.low);
    sum = tidy;
  }

  static Number quotient(Number a, Number b) {
    const T inverse = reciprocal(b.high), first = a.high * inverse;
    subtract(a, {first}, b);
    return Number{first, a.high * inverse}.normalised();
  }

  // The determinant does not depend on such a value.
  bool is_outer(int64_t value) const { return plan_.slots[value] >= plan_.first_outer_slot(); }

  Coupling place_of(int64_t value) const {
    const int32_t slot = plan_.slots[value], past = slot - static_cast<int32_t>(plan_.size());
    if (past < 0) return {slot, slot};
    if (is_outer(value)) return plan_.outer[slot - plan_.first_outer_slot()];
    const Coupling lower = plan_.couplings[past / 2];
    return past % 2 ? Coupling{lower.column, lower.row} : lower;
  }

  T scaled(T value, Coupling place) const {
    const int shift = -row_exponent_[place.row] - column_exponent_[place.column];
    if constexpr (kIsComplex<T>) {
      return {std::ldexp(value.re, shift), std::ldexp(value.im, shift)};
    } else {
      return std::ldexp(value, shift);
    }
  }

  void choose_scales(const T* values) {
    for (const bool by_rows : {true, false}) {
      for (int64_t k = 0; k < plan_.value_count(); ++k) {
        if (is_zero(values[k]) || is_outer(k)) continue;
        const auto [i, j] = place_of(k);
        int& largest = by_rows ? row_exponent_[i] : column_exponent_[j];
        const int exponent = std::ilogb(magnitude(values[k] * 0.5)) + 1;
        largest = std::max(largest, exponent - (by_rows ? 0 : row_exponent_[i]));
      }
    }
  }

  void load(const T* values) {
    for (int32_t i = 0; i < plan_.size(); ++i) rows_[i].entries.push_back({i});
    for (const auto [i, j] : plan_.couplings) {
      rows_[i].entries.push_back({j}), rows_[j].entries.push_back({i});
    }
    for (Row& row : rows_) std::ranges::sort(row.entries, {}, &Entry::column);
    for (int64_t k = 0; k < plan_.value_count(); ++k) {
      if (is_outer(k)) continue;
      const Coupling place = place_of(k);
      Number& sum = rows_[place.row].at(place.column).value;
      subtract(sum, {scaled(values[k], place)}, {from_real<T>(-multiple_)});
    }
  }

  // Picks the step's pivot row, and removes it from the step's other rows.
  bool choose_pivot(Step& step) const {
    const auto merit = [&](int32_t i) {
      const Entry& entry = rows_[i].next();
      return magnitude(entry.value.high) * (entry.column == i ? 1 : kPivotThreshold);
    };
    const auto best = std::ranges::max_element(step.rows, {}, merit);
    if (best == step.rows.end() || !(merit(*best) > 0)) return false;
    step.pivot_row = *best;
    step.rows.erase(best);
    return true;
  }

  // Returns whether anything is left of the row.
  bool eliminate(Row& row, Row& pivot_row) {
    Number& multiplier = row.entries[row.done++].value;
    multiplier = quotient(multiplier, pivot_row.next().value);
    merged_.clear();
    const std::span<const Entry> rest = row.rest();
    auto own = rest.begin();
    for (const Entry& source : pivot_row.rest().subspan(1)) {
      while (own != rest.end() && own->column < source.column) merged_.push_back(*own++);
      const bool is_there = own != rest.end() && own->column == source.column;
      merged_.push_back(is_there ? *own++ : Entry{source.column});
      subtract(merged_.back().value, multiplier, source.value);
    }
    merged_.insert(merged_.end(), own, rest.end());
    row.entries.resize(row.done);
    row.entries.insert(row.entries.end(), merged_.begin(), merged_.end());
    return !merged_.empty();
  }

  const Plan& plan_;
  double multiple_;
  std::vector<Row> rows_;
  std::vector<Step> steps_;
  std::vector<int> row_exponent_, column_exponent_;
  std::vector<Entry> merged_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
