// A test double of cuDSS's uniform batches.
#include <any>
#include <atomic>
#include <memory>
#include <thread>
#include <utility>

#include "gpu/sparse/library.h"
#include "sparse_lu.h"

namespace doubles {
namespace {

int major_version, minor_version;

// This device has room for only one analysis.
constexpr int kCrampedDevice = 99;
std::weak_ptr<void> on_cramped_device;

struct Config {
  int batch = 1, mode = 0;
  bool matches = true;
};

struct Matrix {
  Csr shape;  // of a dense one, `entries` counts the columns
  void* values;
  int dtype, kind = -1;
};

// Queued work shares it, as a device finishes its work before memory is freed.
struct State {
  int batch = 0, rows = 0, entries = 0, kind = 0;
  bool is_factored = false, has_stale_info = false;
  std::vector<std::any> factors;
  // A stream keeps the work of several threads in order, which its double does not.
  std::atomic<int> queued = 0, done = 0;
};
using Data = std::shared_ptr<State>;

int outcome_of(const std::string& call) { return is_sabotaged(call) ? 6 : 0; }

template <class T>
int create(const char* call, T** object, T made = {}) {
  if (const int status = outcome_of(call)) return status;
  *object = new T(std::move(made));
  count_live_objects(1);
  return 0;
}

template <class T>
int destroy(T* object) {
  delete object;
  count_live_objects(-1);
  return 0;
}

int set_option(Config* config, int parameter, const int* value, size_t bytes) {
  expect(bytes == sizeof(int), "an option has the wrong size");
  if (parameter == 18) {
    config->batch = *value;
  } else if (parameter == 3) {
    config->matches = *value;
  } else {
    expect(parameter == 4, "an option is unknown");
    config->mode = *value;
  }
  return outcome_of("cudss option");
}

int create_sparse(Matrix** matrix, int64_t rows, int64_t columns, int64_t entries, const int* start,
                  const int* end, const int* column, void* values, int offset_type, int index_type,
                  int dtype, int kind, int view, int base) {
  expect(rows == columns && !end && offset_type == 10 && index_type == 10 && base == 0 &&
             view == (kind != 0),
         "a sparse matrix is described wrongly");
  const Csr shape{static_cast<int>(rows), static_cast<int>(entries), start, column};
  return create("cudss matrix", matrix, {shape, values, dtype, kind});
}

int create_dense(Matrix** matrix, int64_t rows, int64_t columns, int64_t leading, void* values,
                 int dtype, int layout) {
  expect(leading == rows && layout == 0, "a dense matrix is described wrongly");
  const Csr shape{static_cast<int>(rows), static_cast<int>(columns), nullptr, nullptr};
  return create("cudss vectors", matrix, {shape, values, dtype});
}

template <class T>
void factor(State& state, Matrix a) {
  expect(std::is_floating_point_v<T> ? a.kind != 2 && a.kind != 4 : a.kind != 3,
         "the kind of matrix does not suit its dtype");
  state.factors.clear();
  bool has_given_up = false;
  for (int64_t k = 0; k < state.batch; ++k) {
    SparseRows<T> rows = a.shape.read(static_cast<T*>(a.values) + k * a.shape.entries);
    if (a.kind != 0) mirror_lower(rows, a.kind != 1);
    factor_rows(rows, a.kind >= 3);
    // It has one `info` for the whole batch, so it might give up at the first bad member.
    for (int i = 0; has_faults() && i < std::ssize(rows); ++i) {
      has_given_up |= !std::isfinite(std::abs(rows[i][i]));
      if (has_given_up) rows[i][i] = 1;
    }
    state.factors.emplace_back(std::move(rows));
  }
}

template <class T>
void solve(const State& state, bool transpose, Matrix x, Matrix b) {
  const int64_t n = state.rows, columns = b.shape.entries, count = state.batch * columns * n;
  T *from = static_cast<T*>(b.values), *to = static_cast<T*>(x.values);
  if (!expect_on_device(from, count, Access::kRead, "b") ||
      !expect_on_device(to, count, Access::kWrite, "x") || !expect(from != to, "x is b")) {
    return;
  }
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] + (has_faults() ? to[i] : T{});
  for (int64_t k = 0; k < state.batch * columns; ++k) {
    solve_rows(std::any_cast<const SparseRows<T>&>(state.factors[k / columns]), transpose,
               to + k * n);
  }
}

int execute(Handle* handle, int phase, Config* config, Data* data, Matrix* a, Matrix* x,
            Matrix* b) {
  const char* name = phase == 3 ? "analysis " : phase == 4 ? "factorisation " : "solve ";
  if (const int status = outcome_of("cudss " + (name + std::to_string(config->batch))))
    return status;
  State& state = **data;
  expect(config->batch <= 65535, "a batch is too large for a grid");
  if (phase == 3) {
    if (current_device() == kCrampedDevice) {
      if (!on_cramped_device.expired()) return 2;
      on_cramped_device = *data;
    }
    expect(!config->matches, "the analysis depends on the values");
    state.batch = config->batch, state.kind = a->kind;
    state.rows = a->shape.rows, state.entries = a->shape.entries;
    return 0;
  }
  expect(state.batch == config->batch && state.rows == a->shape.rows &&
             state.entries == a->shape.entries && state.kind == a->kind,
         "the analysis is missing, or that of another matrix");
  if (phase == 4) {
    expect(!std::exchange(state.has_stale_info, true),
           "the last factorisation's error was not reset");
    state.is_factored = true;
  } else {
    expect(phase == 1008 && state.is_factored, "there is no factor to solve with");
    expect(x->dtype == a->dtype && b->dtype == a->dtype, "the dtypes differ");
  }
  handle->enqueue([phase, turn = state.queued++, transpose = config->mode == 1, state = *data,
                   a = *a, x = *x, b = *b] {
    while (state->done != turn) std::this_thread::yield();
    const auto run = [&]<class T>(T) {
      phase == 4 ? factor<T>(*state, a) : solve<T>(*state, transpose, x, b);
    };
    if (a.dtype == 0) run(float{});
    if (a.dtype == 1) run(double{});
    if (a.dtype == 4) run(std::complex<float>{});
    if (a.dtype == 5) run(std::complex<double>{});
    ++state->done;
  });
  return 0;
}

void* find(const std::string& name) {
  const auto address = [](auto function) { return reinterpret_cast<void*>(+function); };
  const std::map<std::string, void*> functions{
      {"cudssGetProperty", address([](int property, int* value) {
         *value = property == 0 ? major_version : minor_version;
         return 0;
       })},
      {"cudssCreate", address([](Handle** handle) { return create("cudss handle", handle); })},
      {"cudssDestroy", address(destroy<Handle>)},
      {"cudssSetStream", address([](Handle* handle, Queue* stream) {
         handle->stream = stream;
         return outcome_of("cudss stream");
       })},
      {"cudssConfigCreate",
       address([](Config** config) { return create("cudss config", config); })},
      {"cudssConfigDestroy", address(destroy<Config>)},
      {"cudssConfigSet", address(set_option)},
      {"cudssDataCreate", address([](Handle*, Data** data) {
         return create("cudss data", data, std::make_shared<State>());
       })},
      {"cudssDataDestroy", address([](Handle*, Data* data) { return destroy(data); })},
      {"cudssDataSet", address([](Handle*, Data* data, int parameter, const int* value, size_t) {
         (*data)->has_stale_info &= parameter != 0 || *value != 0;
         return outcome_of("cudss reset");
       })},
      {"cudssMatrixCreateDn", address(create_dense)},
      {"cudssMatrixCreateCsr", address(create_sparse)},
      {"cudssMatrixDestroy", address(destroy<Matrix>)},
      {"cudssExecute", address(execute)}};
  return functions.contains(name) ? functions.at(name) : nullptr;
}

}  // namespace

// Returns the version that the extension has accepted, or why it has not.
extern "C" [[gnu::visibility("default")]] const char* use_cudss(int major, int minor) {
  static std::string answer;
  major_version = major, minor_version = minor;
  try {
    answer = jax_sla::gpu::use_cudss(find);
  } catch (const std::invalid_argument& refusal) {
    answer = refusal.what();
  }
  return answer.c_str();
}

}  // namespace doubles
