// The CPU's handlers for products with a sparse matrix.
#include "cpu/products.h"

#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

// `indices` holds all rows and then all columns.
ProductJob product_job(const Table& indices, const Input& y, const Input& x, bool transpose) {
  const size_t count = indices.element_count() / 2;
  const auto first = words_of(indices).first(count), second = words_of(indices).last(count);
  const ProductJob job{transpose ? second : first, transpose ? first : second, length_of(y),
                       length_of(x), dtype_of(x)};
  check_indices(job);
  return job;
}

ffi::Error matvec(ffi::ThreadPool pool, Input x, Table indices, Input values, Output y,
                  ffi::Dictionary attributes) {
  return guarded(pool, [&](const Threads& threads) {
    const ProductJob job = product_job(indices, *y, x, flag(attributes, "transpose"));
    multiply(job, layout_of(x, values, attributes),
             checked("values", values, values, std::ssize(job.row), x.element_type()),
             x.untyped_data(), checked("y", *y, x, job.rows), flag(attributes, "precise"), threads);
  });
}

ffi::Error outer(ffi::ThreadPool pool, Input y, Input x, Table indices, Output values) {
  return guarded(pool, [&](const Threads& threads) {
    const ProductJob job = product_job(indices, y, x, false);
    sample_outer(job, unshared_layout(x).systems(), checked("y", y, x, job.rows), x.untyped_data(),
                 checked("values", *values, x, std::ssize(job.row)), threads);
  });
}

// clang-format off
XLA_FFI_DEFINE_HANDLER(kMatvec, matvec,
    with_pool().Arg<Input>().Arg<Table>().Arg<Input>().Ret<Input>().Attrs());
XLA_FFI_DEFINE_HANDLER(kOuter, outer,
    with_pool().Arg<Input>().Arg<Input>().Arg<Table>().Ret<Input>());
// clang-format on

}  // namespace

std::vector<NamedHandler> product_handlers() {
  return {{"jax_sla_matvec", kMatvec}, {"jax_sla_sampled_outer", kOuter}};
}

}  // namespace jax_sla
