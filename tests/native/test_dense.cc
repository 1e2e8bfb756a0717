// The dense routines of every instruction set, on buffers of exact size, against plain products.
#include <doctest/doctest.h>

#include <complex>
#include <memory>
#include <random>

#include "core/too_large.h"
#include "cpu/dense/job.h"
#include "system_lapack.h"
#include "test_pool.h"

using namespace jax_sla;
using enum DenseRoutine;

namespace {

using Entry = std::complex<double>;
constexpr int64_t kMembers = 17;

// A batch of row-major matrices of any dtype.
struct Matrices {
  Matrices(DType dtype, int64_t rows, int64_t columns)
      : dtype(dtype),
        rows(rows),
        columns(columns),
        bytes(kMembers * rows * columns * number_bytes(dtype)) {}

  Entry get(int64_t member, int64_t i, int64_t j) const {
    return with_dtype(dtype, [&]<class T>() -> Entry {
      const T z = reinterpret_cast<const T*>(bytes.data())[(member * rows + i) * columns + j];
      if constexpr (kIsComplex<T>) return {z.re, z.im};
      return real_part(z);
    });
  }

  // The matrices of entry(member, i, j), of which real dtypes keep the real part.
  Matrices shaped(int64_t m, int64_t n,
                  const std::function<Entry(int64_t, int64_t, int64_t)>& entry) const {
    Matrices made(dtype, m, n);
    with_dtype(dtype, [&]<class T>() {
      for (int64_t k = 0; k < kMembers * m * n; ++k) {
        const Entry z = entry(k / (m * n), k / n % m, k % n);
        T& stored = reinterpret_cast<T*>(made.bytes.data())[k] = from_real<T>(z.real());
        if constexpr (kIsComplex<T>) stored.im = z.imag();
      }
    });
    return made;
  }

  Matrices adjoint() const {
    return shaped(columns, rows, [&](auto k, auto i, auto j) { return std::conj(get(k, j, i)); });
  }
  Matrices identity(int64_t n) const {
    return shaped(n, n, [](auto, auto i, auto j) { return Entry(i == j); });
  }
  Matrices operator*(const Matrices& right) const {
    return shaped(rows, right.columns, [&](auto k, auto i, auto j) {
      Entry sum;
      for (int64_t at = 0; at < columns; ++at) sum += get(k, i, at) * right.get(k, at, j);
      return sum;
    });
  }

  DType dtype;
  int64_t rows, columns;
  std::vector<std::byte> bytes;
};

// a b = c, within a few eps of the sizes of the terms.
void check_product(const Matrices& a, const Matrices& b, const Matrices& c) {
  const Matrices product = a * b;
  const double eps = float_bytes(a.dtype) == 4 ? 0x1p-23 : 0x1p-52;
  const auto norm = [](const Matrices& shape, const auto& entry) {
    double sum = 0;
    for (int64_t k = 0; k < shape.rows * shape.columns; ++k) {
      sum += std::norm(entry(k / shape.columns, k % shape.columns));
    }
    return std::sqrt(sum);
  };
  for (int64_t k = 0; k < kMembers; ++k) {
    const double miss =
        norm(c, [&](auto i, auto j) { return product.get(k, i, j) - c.get(k, i, j); });
    REQUIRE(miss <= 16 * eps * norm(a, [&](auto i, auto j) { return a.get(k, i, j); }) *
                        norm(b, [&](auto i, auto j) { return b.get(k, i, j); }));
  }
}

struct Bench {
  const LaneKernels* kernels;
  bool uses_lanes;
  DType dtype;
  std::mt19937 random{};
  std::vector<int32_t> pivots{};
  Matrices second{dtype, 0, 0};  // tau, or the right factor

  Matrices draw(int64_t m, int64_t n) {
    std::uniform_real_distribution<double> uniform(-1, 1);
    return second.shaped(m, n, [&](auto...) { return Entry{uniform(random), uniform(random)}; });
  }

  // Runs `routine` on `a` and perhaps `b`, with the pivots and tau of earlier calls.
  Matrices run(
      DenseRoutine routine, const Matrices& a, const Matrices* b = nullptr,
      const std::function<void(DenseJob&)>& set_options = [](DenseJob&) {}) {
    const int64_t batch[] = {kMembers}, order = std::min(a.rows, a.columns);
    DenseJob job{routine, dtype, {batch, batch, 0}, a.rows, a.columns, a.bytes.data()};
    if (b) job.b = b->bytes.data(), job.b_length = b->rows, job.b_count = b->columns;
    set_options(job);
    if (routine == kGetrf || routine == kHetrf) pivots = std::vector<int32_t>(kMembers * order);
    if (routine == kGeqrf) second = {dtype, order, 1};
    if (routine == kQr) second = {dtype, job.width, a.columns};
    if (routine == kOrgqr || routine == kOrmqr)
      job.tau = second.bytes.data(), job.reflectors = order;
    Matrices result =
        b ? *b
          : Matrices(dtype, a.rows, routine == kQr || routine == kOrgqr ? job.width : a.columns);
    job.pivots = job.new_pivots = pivots.data();
    job.result = result.bytes.data(), job.second_result = second.bytes.data();

    std::vector<int32_t> info(kMembers), steps(kMembers);
    std::vector<Status> status(kMembers);
    std::vector<std::byte> residual(kMembers * float_bytes(dtype)), error(residual);
    const auto pivoted = std::make_unique<bool[]>(kMembers);
    job.info = info.data();
    if (routine == kInv || routine == kCholesky) {
      job.report = {job.result,      status.data(), steps.data(),
                    residual.data(), pivoted.get(), error.data()};
    }
    TestPool pool;
    kernels->run_dense(job, {uses_lanes, 2, 1}, pool.threads(2));
    CHECK(std::ranges::count(info, 0) == kMembers);
    CHECK(std::ranges::count(status, Status::kSuccess) == kMembers);
    return result;
  }
};

void on_every_kernel(const std::function<void(Bench&, int64_t n)>& test) {
  for (const LaneKernels* kernels : usable_kernels()) {
    for (DType dtype : {DType::kFloat32, DType::kFloat64, DType::kComplex64, DType::kComplex128}) {
      for (bool uses_lanes : {true, false}) {
        for (int64_t n : {0, 1, 6, 19}) {
          INFO(std::string(kernels->name), " dtype=", dtype, " lanes=", uses_lanes, " n=", n);
          Bench bench{kernels, uses_lanes, dtype};
          if (uses_lanes || has_lapack()) test(bench, n);
        }
      }
    }
  }
}

}  // namespace

TEST_CASE("dense LU solves and inverts") {
  on_every_kernel([](Bench& bench, int64_t n) {
    const Matrices a = bench.draw(n, n), b = bench.draw(n, 5), lu = bench.run(kGetrf, a);
    check_product(a, bench.run(kGetrs, lu, &b), b);
    const auto adjoint = [](DenseJob& job) { job.transpose = job.conjugate = true; };
    check_product(a.adjoint(), bench.run(kGetrs, lu, &b, adjoint), b);
    check_product(bench.run(kGetri, lu), a, a.identity(n));
    // The kernel would hand an ill-conditioned matrix on to be refined. This one needs only swaps.
    const Matrices easy = a.shaped(n, n, [&](auto k, auto i, auto j) {
      return a.get(k, i, j) + Entry(i + j == n - 1 ? n + 1 : 0);
    });
    check_product(bench.run(kInv, easy), easy, a.identity(n));
  });
}

TEST_CASE("dense pivots out of range give NaN, and touch no other memory") {
  on_every_kernel([](Bench& bench, int64_t n) {
    if (n == 0) return;
    const Matrices b = bench.draw(n, 1), lu = bench.run(kGetrf, bench.draw(n, n));
    bench.pivots[n] = INT32_MIN, bench.pivots[3 * n - 1] = static_cast<int32_t>(n);
    const Matrices x = bench.run(kGetrs, lu, &b);
    for (int64_t k = 0; k < kMembers; ++k)
      CHECK(std::isnan(x.get(k, 0, 0).real()) == (k == 1 || k == 2));
  });
}

TEST_CASE("dense Hermitian matrices factor by either triangle") {
  on_every_kernel([](Bench& bench, int64_t n) {
    const Matrices root = bench.draw(n, 2 * n), a = root * root.adjoint(), b = bench.draw(n, 5);
    for (bool lower : {true, false}) {
      const auto side = [=](DenseJob& job) { job.lower = lower; };
      for (DenseRoutine routine : {kPotrf, kCholesky}) {
        const Matrices c = bench.run(routine, a, nullptr, side), l = lower ? c : c.adjoint();
        check_product(l, l.adjoint(), a);
        check_product(a, bench.run(kPotrs, c, &b, side), b);
        check_product(c, bench.run(kTrtrs, c, &b, side), b);
      }
      if (bench.uses_lanes) continue;
      check_product(a, bench.run(kHetrs, bench.run(kHetrf, a, nullptr, side), &b, side), b);
    }
  });
}

TEST_CASE("dense QR and RQ, tall and wide") {
  on_every_kernel([](Bench& bench, int64_t n) {
    for (int kind = 0; kind < 4; ++kind) {
      const bool is_rq = kind & 1;
      const Matrices a = kind & 2 ? bench.draw(n + 3, n) : bench.draw(n, n + 3);
      const int64_t side = is_rq ? a.columns : a.rows;
      const auto complete = [=](DenseJob& job) { job.is_rq = is_rq, job.width = side; };
      const Matrices left = bench.run(kQr, a, nullptr, complete), right = bench.second;
      const Matrices& q = is_rq ? right : left;
      check_product(left, right, a);
      check_product(q.adjoint(), q, a.identity(side));

      const Matrices reflectors = bench.run(kGeqrf, a, nullptr, complete), c = bench.draw(side, 5);
      check_product(q, c, bench.run(kOrmqr, reflectors, &c, complete));
      if (!is_rq) check_product(bench.run(kOrgqr, reflectors, nullptr, complete), right, a);
    }
  });
}

TEST_CASE("batches of small matrices get lanes, and large or lone ones get LAPACK") {
  TestPool pool;
  const auto schedule = [&](int64_t members, int64_t n, int threads, double memory = 1e10) {
    const int64_t batch[] = {members};
    const DenseJob job{kGetrf, DType::kFloat64, {batch, batch, 0}, n, n, nullptr};
    return choose_schedule(job, pool.threads(threads), memory).schedule;
  };
  CHECK(schedule(1000, 16, 2).uses_lanes);
  CHECK(!schedule(1, 100, 2).uses_lanes);
  // On one thread, since the system's LAPACK may take only one caller, unlike the lanes.
  CHECK(!schedule(1000, 1000, 1).uses_lanes);
  CHECK(schedule(1, 1000, 2).lapack == LapackTurn::kThreaded);
  CHECK(schedule(32, 2000, 64).lapack == LapackTurn::kThreaded);
  CHECK_THROWS_AS(schedule(1, 1000, 2, 1e6), TooLarge);
}
