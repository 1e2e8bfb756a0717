// The passes over a block that its review needs. `_eigen/measures.py` defines each of them.
#pragma once

#include <span>

#include "core/dtype.h"
#include "cpu/threads.h"

namespace jax_sla {

// One matrix for each member, with the values in the order of the rows. An empty one is I.
struct SortedMatrices {
  std::span<const int32_t> start = {}, index = {};
  const void* values = nullptr;
};

enum class Measure { kProjection, kResiduals, kCorrections };

struct MeasureJob {
  Measure measure;
  DType dtype;
  int64_t members, n, width;
  SortedMatrices a, m;
  const void* x;
  const void* second;  // the coefficients of new vectors, or the corrections
  const bool* is_pair;
  void* arrays[2] = {};
  void* sizes = nullptr;

  // Of one member's results.
  int64_t array_length() const {
    return width * (measure == Measure::kProjection  ? width
                    : measure == Measure::kResiduals ? n
                                                     : 0);
  }
  int64_t size_count() const { return width * (measure == Measure::kResiduals ? 3 : 1); }
};

void run_measures(const MeasureJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
