// rocSOLVER's refactorisation, on our pivots and our pattern of the factors. It takes one real
// matrix at a time.
#include "gpu/amd.h"
#include "gpu/sparse/library.h"

#define JAX_SLA_CSRRF(name, ...)                                                              \
  device_.with_own_scratch([&] {                                                              \
    call_with_workspace(device_, "rocsolver csrrf_" #name,                                    \
                        for_dtype<T>(rocsolver_scsrrf_##name, rocsolver_dcsrrf_##name, 0, 0), \
                        __VA_ARGS__, info_->get());                                           \
  })

namespace jax_sla::gpu {
namespace {

struct DestroyInfo {
  void operator()(rocsolver_rfinfo info) const { rocsolver_destroy_rfinfo(info); }
};
using Info = std::unique_ptr<std::remove_pointer_t<rocsolver_rfinfo>, DestroyInfo>;

// The library does not declare const on all that it only reads.
int* table(TableView<int32_t> view) { return const_cast<int*>(view.data()); }

template <class T>
class CsrrfFactor : public LibraryFactor {
 public:
  CsrrfFactor(Device& device, const StagedJob& job, uint64_t pattern)
      : device_(device),
        job_(job),
        n_(narrow(job.plan.size(), "the order")),
        columns_(narrow(job.layout.columns, "the number of right-hand sides")),
        entries_(narrow(job.plan.entry_count(), "the number of entries")),
        filled_(narrow(std::ssize(job.plan.filled.column), "the size of the factors")),
        start_(table(job.plan.plain.start)),
        column_(table(job.plan.plain.column)),
        filled_start_(table(job.plan.filled.start)),
        filled_column_(table(job.plan.filled.column)),
        identity_(table(job.plan.identity)),
        factors_(device.scratch<T>(job.members * filled_)),
        info_({device.stream(), pattern, job.dtype, job.structure, 1, columns_, filled_start_}) {}

  bool can_transpose() const override { return false; }

  void factor() override {
    if (!info_->get()) analyse();
    for (int64_t k = 0; k < job_.members; ++k) {
      if (is_cholesky()) {
        JAX_SLA_CSRRF(refactchol, n_, entries_, start_, column_, matrix(k), filled_, filled_start_,
                      filled_column_, factors(k), identity_);
      } else {
        JAX_SLA_CSRRF(refactlu, n_, entries_, start_, column_, matrix(k), filled_, filled_start_,
                      filled_column_, factors(k), identity_, identity_);
      }
    }
  }

  void solve(bool) override {
    for (int64_t k = 0; k < job_.members; ++k) {
      JAX_SLA_CSRRF(solve, n_, columns_, filled_, filled_start_, filled_column_, factors(k),
                    identity_, identity_, vectors(k), n_);
    }
  }

 private:
  bool is_cholesky() const { return job_.structure == Structure::kPositiveDefinite; }
  T* matrix(int64_t k) const { return static_cast<T*>(job_.matrices) + k * entries_; }
  T* factors(int64_t k) const { return factors_ + k * filled_; }
  T* vectors(int64_t k) const { return static_cast<T*>(job_.vectors) + k * columns_ * n_; }

  // It asks for earlier factors, but only their pattern matters.
  void analyse() {
    rocsolver_rfinfo info;
    check("rocsolver_create_rfinfo",
          rocsolver_create_rfinfo(&info, RocblasHandle(device_.stream())));
    info_->reset(info);
    if (is_cholesky()) {
      check("rocsolver_set_rfinfo_mode",
            rocsolver_set_rfinfo_mode(info, rocsolver_rfinfo_mode_cholesky));
    }
    set_to_zero(device_.stream(), factors(0), filled_);
    JAX_SLA_CSRRF(analysis, n_, columns_, entries_, start_, column_, matrix(0), filled_,
                  filled_start_, filled_column_, factors(0), identity_, identity_, vectors(0), n_);
  }

  Device& device_;
  const StagedJob& job_;
  int n_, columns_, entries_, filled_;
  int *start_, *column_, *filled_start_, *filled_column_, *identity_;
  T* factors_;
  CachedAnalysis<Info> info_;
};

}  // namespace

std::string csrrf_obstacle() {
  try {
    rocsolver_rfinfo info;
    const rocblas_status status = rocsolver_create_rfinfo(&info, RocblasHandle(Stream{}));
    if (status == rocblas_status_not_implemented) return "rocSOLVER has not found rocSPARSE";
    check("rocsolver_create_rfinfo", status);
    rocsolver_destroy_rfinfo(info);
    return "";
  } catch (const VendorError& error) {
    return error.what();
  }
}

void forget_analyses() { CachedAnalysis<Info>::forget_all(); }

std::unique_ptr<LibraryFactor> library_factor(Device& device, const StagedJob& job,
                                              uint64_t pattern) {
  if (job.dtype == DType::kFloat32)
    return std::make_unique<CsrrfFactor<float>>(device, job, pattern);
  if (job.dtype == DType::kFloat64)
    return std::make_unique<CsrrfFactor<double>>(device, job, pattern);
  throw std::invalid_argument("rocSOLVER's sparse factorisation takes no complex numbers");
}

}  // namespace jax_sla::gpu
