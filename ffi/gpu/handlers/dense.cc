// Operands are `[*batch, length]`, and hold column-major matrices. The first has the whole batch.
// The others may be shared along its last batch axes, which then just add right-hand sides.
#include "gpu/dense/routines.h"
#include "gpu/handlers/call.h"

namespace jax_sla::gpu {
namespace {

int64_t product(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result)) throw std::invalid_argument("a size overflows");
  return result;
}

template <class T>
ffi::DataType dtype_for(const Input& model) {
  if (std::is_same_v<T, int>) return ffi::S32;
  return kIsComplex<T> ? model.element_type() : ffi::ToReal(model.element_type());
}

// The operands and results of a call as matrices, with their shapes checked.
class Buffers {
 public:
  const int64_t m, n;  // the shape of a member of the first result

  explicit Buffers(DeviceCall& call)
      : m(call.ranged("rows")), n(call.ranged("columns")), call_(call), first_(call.operand(0)) {
    const auto batch = batch_of(first_);
    const bool has_matrices = call.operands.size() > 1;
    const uint64_t shared = has_matrices ? call.attribute<uint64_t>("shared_axes") : 0;
    const auto given = has_matrices ? batch_of(call.operand(1)) : batch;
    const BatchLayout layout(batch, given, shared);
    members_ = layout.members();
    sharers_ = layout.columns();
    if (members_ == 0 || sharers_ == 0) return;
    if (layout.system(0, sharers_ - 1) != sharers_ - 1) {
      throw std::invalid_argument("shared batch axes must come last");
    }
    if (members_ > 1) copies_ = layout.matrix(1);
  }

  // Operand k, which is not the first unless nothing is shared.
  template <class T>
  Matrices<const T> operand(size_t k, int64_t rows, int64_t columns = 1) const {
    const int64_t length = product(rows, columns);
    const void* data = checked("an operand", call_.operand(k), k == 0 ? first_ : call_.operand(1),
                               length, dtype_for<T>(first_));
    if (k == 0 && sharers_ != 1) throw std::invalid_argument("this routine shares no operand");
    return {static_cast<const T*>(data), members_, rows, columns, length * copies_};
  }

  template <class T>
  Matrices<const T> square(size_t k) const {
    return operand<T>(k, m, m);
  }

  template <class T>
  Matrices<T> result(size_t k, int64_t rows, int64_t columns = 1) const {
    const int64_t length = product(rows, columns);
    void* data = call_.result(k, first_, length, dtype_for<T>(first_));
    return {static_cast<T*>(data), members_, rows, columns * sharers_, length * sharers_};
  }

  // The first result, holding the first operand. XLA gives them one buffer where it can.
  template <class T>
  Matrices<T> in_place() const {
    const Matrices<T> kept = result<T>(0, m, n);
    const void* data = checked("an operand", first_, first_, m * n);
    copy(call_.device.stream(), static_cast<const T*>(data), first_.element_count(), kept.data);
    return kept;
  }

 private:
  DeviceCall& call_;
  Input first_;
  int64_t members_, sharers_;
  int64_t copies_ = 1;  // under sharding a matrix may come with copies
};

Operation operation_of(const DeviceCall& call) {
  if (!call.flag("transpose")) return Operation::kNone;
  return call.flag("conjugate") ? Operation::kAdjoint : Operation::kTranspose;
}

// a -> lu, pivots, info
constexpr auto kGetrf = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  getrf(call.device, given.result<int>(1, std::min(given.m, given.n)), given.result<int>(2, 1).data,
        given.in_place<T>());
};

// b, lu, pivots -> x
constexpr auto kGetrs = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  getrs(call.device, operation_of(call), given.square<T>(1), given.operand<int>(2, given.m),
        given.in_place<T>());
};

// lu, pivots -> inverse
constexpr auto kGetri = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  getri(call.device, given.square<T>(0), given.operand<int>(1, given.m),
        given.result<T>(0, given.m, given.m));
};

// a -> c, info
constexpr auto kPotrf = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  if (given.m != given.n) throw std::invalid_argument("the matrix is not square");
  potrf(call.device, given.result<int>(1, 1).data, given.in_place<T>());
};

// b, c -> x
constexpr auto kPotrs = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  potrs(call.device, call.flag("lower"), given.square<T>(1), given.in_place<T>());
};

// b, a -> x
constexpr auto kTrsm = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  trsm(call.device, {call.flag("lower"), call.flag("unit_diagonal")}, operation_of(call),
       given.square<T>(1), given.in_place<T>());
};

// a -> reflectors, tau
template <class T>
void factor_with(void (*factor)(Device&, Piece<T>, T*), DeviceCall& call) {
  const Buffers given(call);
  factor_by_reflectors(call.device, factor, given.result<T>(1, std::min(given.m, given.n)),
                       given.in_place<T>());
}

// reflectors, tau -> q
constexpr auto kOrgqr = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  const int64_t count = length_of(call.operand(1));
  if (count > given.n || given.n > given.m) throw std::invalid_argument("Q has too many columns");
  orgqr(call.device, given.operand<T>(0, given.m, count), given.operand<T>(1, count),
        given.result<T>(0, given.m, given.n));
};

// c, reflectors, tau -> Q c or Q^H c
constexpr auto kOrmqr = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  const int64_t count = length_of(call.operand(2));
  if (count > given.m) throw std::invalid_argument("there are too many reflectors");
  ormqr(call.device, call.flag("adjoint"), given.operand<T>(1, given.m, count),
        given.operand<T>(2, count), given.in_place<T>());
};

// The last three take matrices by rows, and also give the fields of a `Report`.
template <class T, class Kernel>
void fuse(DeviceCall& call, const Buffers& given, const Kernel& kernel, Matrices<const T> a,
          Matrices<T> result) {
  run_fused(call.device, kernel, a, given.result<int>(1, 1), given.result<Real<T>>(2, 1),
            given.result<Real<T>>(3, 1), result);
}

// b, a -> x
constexpr auto kSolve = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  if (given.n != 1) throw std::invalid_argument("b must hold vectors");
  fuse(call, given, Fused<T>::solve, given.square<T>(1), given.in_place<T>());
};

// a -> inverse
constexpr auto kInv = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  fuse(call, given, Fused<T>::inv, given.square<T>(0), given.result<T>(0, given.m, given.m));
};

// a -> c
constexpr auto kCholesky = []<class T>(DeviceCall& call) {
  const Buffers given(call);
  const auto kernel = [lower = call.flag("lower")](Device& device, auto... pieces) {
    Fused<T>::cholesky(device, lower, pieces...);
  };
  fuse(call, given, kernel, given.square<T>(0), given.result<T>(0, given.m, given.m));
};

}  // namespace

std::vector<NamedHandler> dense_handlers() {
  return {
      handler("getrf", kGetrf),
      handler("getrs", kGetrs),
      handler("getri", kGetri),
      handler("potrf", kPotrf),
      handler("potrs", kPotrs),
      handler("trsm", kTrsm),
      handler("geqrf", []<class T>(DeviceCall& call) { factor_with(Library<T>::geqrf, call); }),
#if defined(JAX_SLA_ROCM)
      handler("gerqf", []<class T>(DeviceCall& call) { factor_with(Library<T>::gerqf, call); }),
#endif
      handler("orgqr", kOrgqr),
      handler("ormqr", kOrmqr),
      handler("solve", kSolve),
      handler("inv", kInv),
      handler("cholesky", kCholesky),
  };
}

}  // namespace jax_sla::gpu
