// The CPU's handlers for an incomplete factor on its own, as each block of a distributed matrix
// has. All devices run one program, so their arrays may be longer than a block needs.
#include "core/preconditioners/incomplete_factor.h"

#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

template <class T>
RowMatrix<T> member_of(const RowPlan& plan, const Input& values, int64_t member) {
  if (length_of(values) < plan.entry_count()) throw std::invalid_argument("values are missing");
  return {plan.plain, static_cast<T*>(values.untyped_data()) + member * length_of(values)};
}

// (I + U^T) D (I + L^T) x = b. A row of the factor is a column of its transpose.
template <class T>
void solve_transposed(const RowMatrix<T>& factor, const T* b, T* x) {
  const auto subtract = [&](int64_t i, int64_t first, int64_t end) {
    for (int64_t k = first; k < end; ++k) {
      x[factor.column[k]] = minus_product(x[factor.column[k]], factor.values[k], x[i]);
    }
  };
  std::copy_n(b, factor.rows, x);
  for (int64_t i = 0; i < factor.rows; ++i) {
    subtract(i, factor.diagonal[i] + 1, factor.start[i + 1]);
    x[i] = x[i] * factor.values[factor.diagonal[i]];
  }
  for (int64_t i = factor.rows; i-- > 0;) subtract(i, factor.start[i], factor.diagonal[i]);
}

// values, plan -> factor
void incomplete_factor(const Call& call, const Threads& threads) {
  const Input values = call.operand(0);
  const RowPlan plan(call.table(1));
  const int64_t length = length_of(values), members = unshared_layout(values).members();
  const bool definite = call.flag("definite");
  with_dtype(dtype_of(values), [&]<class T>() {
    T* factors = static_cast<T*>(call.result(0, values, length, values.element_type()));
    threads.for_each(threads.worth_using(8.0 * length * members), members, [&](int, int64_t k) {
      std::fill_n(factors + k * length, length, T{});
      make_incomplete_factor(member_of<T>(plan, values, k), definite, factors + k * length);
    });
  });
}

// b, plan, factor -> x
void incomplete_solve(const Call& call, const Threads& threads) {
  const Input b = call.operand(0), factors = call.operand(2);
  const RowPlan plan(call.table(1));
  const BatchLayout layout = call.layout(b, factors);
  const int64_t n = plan.plain.size(), length = length_of(factors);
  const bool transpose = call.flag("transpose");
  checked("the factor", factors, factors, length, b.element_type());
  with_dtype(dtype_of(b), [&]<class T>() {
    const T* in = static_cast<const T*>(checked("b", b, b, n));
    T* out = static_cast<T*>(call.result(0, b, n, b.element_type()));
    const int workers = threads.worth_using(2.0 * length * layout.systems());
    threads.for_each(workers, layout.systems(), [&](int, int64_t k) {
      const int64_t member = k / layout.columns();
      const int64_t first = layout.system(member, k % layout.columns()) * n;
      const RowMatrix<T> factor = member_of<T>(plan, factors, layout.matrix(member));
      if (transpose) return solve_transposed(factor, in + first, out + first);
      solve_incomplete_factor(factor, in + first, out + first);
    });
  });
}

}  // namespace

std::vector<NamedHandler> incomplete_factor_handlers() {
  return {{"jax_sla_incomplete_factor", handler<incomplete_factor>},
          {"jax_sla_incomplete_solve", handler<incomplete_solve>}};
}

}  // namespace jax_sla
