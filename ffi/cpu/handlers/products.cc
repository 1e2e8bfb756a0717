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

// two of A, B and C = A B; the row starts and columns of each of the three -> the third
void sparse_product(const Call& call, const Threads& threads) {
  const Input model = call.operand(0);
  SparseProductJob job{{},
                       {},
                       unshared_layout(model).members(),
                       call.ranged<int32_t>("columns"),
                       call.ranged("wanted", ProductPart::kLeft, ProductPart::kResult),
                       dtype_of(model)};
  for (size_t part = 0, given = 0; part < 3; ++part) {
    const bool is_wanted = part == static_cast<size_t>(job.wanted);
    const Input values = is_wanted ? call.result(0) : call.operand(given++);
    const auto table = call.table(2 + part);
    const int64_t count = length_of(values), rows = std::ssize(table) - count - 1;
    if (rows < 0 || table[rows] != count) throw std::invalid_argument("a pattern does not fit");
    job.patterns[part] = {table.first(rows + 1), table.last(count), {}};
    job.values[part] = checked("values", values, model, count);
  }
  multiply_sparse(job, threads);
}

}  // namespace

std::vector<NamedHandler> product_handlers() {
  return {{"jax_sla_matvec", handler<matvec>},
          {"jax_sla_sampled_outer", handler<outer>},
          {"jax_sla_sparse_product", handler<sparse_product>}};
}

}  // namespace jax_sla
