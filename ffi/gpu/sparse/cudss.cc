// cuDSS, on a uniform batch: one pattern, and the values and vectors of the members in turn.
#include "gpu/sparse/cudss_api.h"
#include "gpu/sparse/library.h"

#define JAX_SLA_CUDSS(name, ...) checked("cudss" #name, library.name(__VA_ARGS__))

namespace jax_sla::gpu {
namespace {

cudss::Api library;

void checked(const char* call, int status) {
  constexpr const char* kNames[] = {"NOT_INITIALIZED", "ALLOC_FAILED",     "INVALID_VALUE",
                                    "NOT_SUPPORTED",   "EXECUTION_FAILED", "INTERNAL_ERROR"};
  if (status == 0) return;
  if (status == cudss::kAllocFailed)
    throw LibraryOutOfMemory(call, "CUDSS_STATUS_ALLOC_FAILED", status);
  const bool is_known = status > 0 && status <= std::ssize(kNames);
  throw VendorError(call, is_known ? std::string("CUDSS_STATUS_") + kNames[status - 1] : "a status",
                    status);
}

using Owned = std::unique_ptr<void, std::function<void(void*)>>;

// Destroyed in reverse.
struct Analysis {
  Owned handle, config, data;
  bool is_made = false;
};

int code_for(DType dtype) {
  constexpr int kCodes[] = {cudss::kFloat32, cudss::kFloat64, cudss::kComplex64,
                            cudss::kComplex128};
  return kCodes[static_cast<int>(dtype)];
}

int code_for(Structure structure, DType dtype) {
  if (structure == Structure::kGeneral) return cudss::kGeneral;
  if (structure == Structure::kPositiveDefinite)
    return is_complex(dtype) ? cudss::kHpd : cudss::kSpd;
  return is_complex(dtype) && structure == Structure::kHermitian ? cudss::kHermitian
                                                                 : cudss::kSymmetric;
}

class CudssFactor : public LibraryFactor {
 public:
  CudssFactor(Device& device, const StagedJob& job, uint64_t pattern)
      : job_(job),
        stream_(device.stream()),
        vector_bytes_(job.members * job.layout.columns * job.plan.size() * number_bytes(job.dtype)),
        solutions_(device.scratch<char>(vector_bytes_)),
        analysis_({stream_, pattern, job.dtype, job.structure, job.members, job.layout.columns}),
        matrix_(describe_matrices()),
        x_(describe_vectors(solutions_)),
        b_(describe_vectors(job.vectors)) {}

  bool can_transpose() const override { return true; }

  void factor() override {
    if (analysis_->is_made) {
      const int no_error = 0;  // else that of an earlier matrix stays
      JAX_SLA_CUDSS(DataSet, analysis_->handle.get(), analysis_->data.get(), cudss::kInfo,
                    &no_error, sizeof no_error);
    } else {
      analyse();
    }
    execute("cudssExecute (factorisation)", cudss::kFactorisation);
  }

  void solve(bool transpose) override {
    // Large solves of earlier versions are reported to have added in the old contents of x.
    set_to_zero(stream_, solutions_, vector_bytes_);
    if (transpose) set(cudss::kSolveMode, cudss::kTransposed);
    execute("cudssExecute (solve)", cudss::kSolve);
    if (transpose) set(cudss::kSolveMode, cudss::kNormal);
    copy(stream_, solutions_, vector_bytes_, static_cast<char*>(job_.vectors));
  }

 private:
  void analyse() {
    void *handle, *config, *data;
    JAX_SLA_CUDSS(Create, &handle);
    analysis_->handle = Owned(handle, library.Destroy);
    JAX_SLA_CUDSS(SetStream, handle, stream_);
    JAX_SLA_CUDSS(ConfigCreate, &config);
    analysis_->config = Owned(config, library.ConfigDestroy);
    JAX_SLA_CUDSS(DataCreate, handle, &data);
    analysis_->data = Owned(data, [handle](void* own) { library.DataDestroy(handle, own); });
    set(cudss::kBatchSize, narrow(job_.members, "the batch size"));
    set(cudss::kMatching, cudss::kNoMatching);  // which would tie the analysis to these values
    execute("cudssExecute (analysis)", cudss::kAnalysis);
    analysis_->is_made = true;
  }

  void set(int parameter, int value) {
    JAX_SLA_CUDSS(ConfigSet, analysis_->config.get(), parameter, &value, sizeof value);
  }

  void execute(const char* call, int phase) {
    checked(call, library.Execute(analysis_->handle.get(), phase, analysis_->config.get(),
                                  analysis_->data.get(), matrix_.get(), x_.get(), b_.get()));
  }

  Owned describe_matrices() const {
    void* matrix;
    const CompressedRows<TableView>& rows = job_.plan.plain;
    const bool is_general = job_.structure == Structure::kGeneral;
    JAX_SLA_CUDSS(MatrixCreateCsr, &matrix, rows.size(), rows.size(), job_.plan.entry_count(),
                  rows.start.data(), nullptr, rows.column.data(), job_.matrices, cudss::kInt32,
                  cudss::kInt32, code_for(job_.dtype), code_for(job_.structure, job_.dtype),
                  is_general ? cudss::kFullView : cudss::kLowerView, cudss::kBaseZero);
    return {matrix, library.MatrixDestroy};
  }

  Owned describe_vectors(void* values) const {
    void* matrix;
    const int64_t n = job_.plan.size();
    JAX_SLA_CUDSS(MatrixCreateDn, &matrix, n, job_.layout.columns, n, values, code_for(job_.dtype),
                  cudss::kColumnMajor);
    return {matrix, library.MatrixDestroy};
  }

  const StagedJob& job_;
  Stream stream_;
  size_t vector_bytes_;
  char* solutions_;
  CachedAnalysis<Analysis> analysis_;
  Owned matrix_, x_, b_;
};

}  // namespace

std::string use_cudss(const std::function<void*(const char*)>& find) {
  const auto required = [&](const char* name) {
    if (void* function = find(name)) return function;
    throw std::invalid_argument(std::string("it has no function ") + name);
  };
  cudss::Api found{};
#define JAX_SLA_FIND(name) \
  found.name = reinterpret_cast<decltype(found.name)>(required("cudss" #name));
  JAX_SLA_CUDSS_FUNCTIONS(JAX_SLA_FIND)
#undef JAX_SLA_FIND

  // Each minor version so far has renumbered its options.
  int major = 0, minor = 0;
  checked("cudssGetProperty", found.GetProperty(cudss::kMajorVersion, &major));
  checked("cudssGetProperty", found.GetProperty(cudss::kMinorVersion, &minor));
  const std::string version = std::to_string(major) + "." + std::to_string(minor);
  if (version != "1.0") throw std::invalid_argument("it is version " + version + ", not 1.0");
  library = found;
  return version;
}

void forget_analyses() { CachedAnalysis<Analysis>::forget_all(); }

std::unique_ptr<LibraryFactor> library_factor(Device& device, const StagedJob& job,
                                              uint64_t pattern) {
  if (!library.Execute) throw std::invalid_argument("cuDSS has not been loaded");
  return std::make_unique<CudssFactor>(device, job, pattern);
}

}  // namespace jax_sla::gpu
