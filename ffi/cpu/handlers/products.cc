// The CPU's handlers for products with a sparse matrix.
#include "cpu/products.h"

#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

// `indices` holds all rows and then all columns.
ProductJob product_job(std::span<const int32_t> indices, const Input& y, const Input& x,
                       bool transpose) {
  const size_t count = indices.size() / 2;
  const auto first = indices.first(count), second = indices.last(count);
  const ProductJob job{transpose ? second : first, transpose ? first : second, length_of(y),
                       length_of(x), dtype_of(x)};
  check_indices(job);
  return job;
}

// x, indices, values -> y
void matvec(const Call& call, const Threads& threads) {
  const Input x = call.operand(0), values = call.operand(2), y = call.result(0);
  const ProductJob job = product_job(call.table(1), y, x, call.flag("transpose"));
  multiply(job, call.layout(x, values),
           checked("values", values, values, std::ssize(job.row), x.element_type()),
           x.untyped_data(), checked("y", y, x, job.rows), call.flag("precise"), threads);
}

// y, x, indices -> values
void outer(const Call& call, const Threads& threads) {
  const Input y = call.operand(0), x = call.operand(1);
  const ProductJob job = product_job(call.table(2), y, x, false);
  sample_outer(job, unshared_layout(x).systems(), checked("y", y, x, job.rows), x.untyped_data(),
               checked("values", call.result(0), x, std::ssize(job.row)), threads);
}

}  // namespace

std::vector<NamedHandler> product_handlers() {
  return {{"jax_sla_matvec", handler<matvec>}, {"jax_sla_sampled_outer", handler<outer>}};
}

}  // namespace jax_sla
