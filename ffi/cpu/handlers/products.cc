// The CPU's handlers for products with a sparse matrix.
#include "cpu/products.h"

#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla {
namespace {

ProductJob product_job(const Call& call, const Input& y, const Input& x) {
  const int64_t width = call.ranged("width", int64_t{1});
  if (length_of(y) % width || length_of(x) % width)
    throw std::invalid_argument("a row is cut short");
  return {length_of(y) / width, length_of(x) / width, width, dtype_of(x)};
}

// `indices` holds all rows and then all columns.
Coordinates coordinates(std::span<const int32_t> indices, bool transpose) {
  const auto first = indices.first(indices.size() / 2), second = indices.last(first.size());
  return {transpose ? second : first, transpose ? first : second};
}

// x, indices or compressed rows, values -> y
void matvec(const Call& call, const Threads& threads) {
  const Input x = call.operand(0), values = call.operand(2), y = call.result(0);
  ProductJob job = product_job(call, y, x);
  const auto run = [&](const auto& entries, int64_t count) {
    multiply(job, entries, call.layout(x, values),
             checked("values", values, values, count, x.element_type()), x.untyped_data(),
             checked("y", y, x, length_of(y)), call.flag("precise"), threads);
  };
  if (!call.flag("by_rows")) {
    return run(coordinates(call.table(1), call.flag("transpose")), call.table(1).size() / 2);
  }
  Lines<TableView> rows;
  job.repeats = view_tables(kLinesTag, call.table(1), rows);
  const bool repeats_fit = job.repeats.empty() || std::ssize(job.repeats) == job.rows;
  if (rows.size() != job.rows || !repeats_fit || call.ranged("columns") != job.columns) {
    throw std::invalid_argument("the pattern does not fit the vectors");
  }
  run(rows, std::ssize(rows.index));
}

// y, x, indices -> values
void outer(const Call& call, const Threads& threads) {
  const Input y = call.operand(0), x = call.operand(1);
  const Coordinates entries = coordinates(call.table(2), false);
  sample_outer(product_job(call, y, x), entries, unshared_layout(x).systems(),
               checked("y", y, x, length_of(y)), x.untyped_data(),
               checked("values", call.result(0), x, std::ssize(entries.row)), threads);
}

// a, b, and any further pairs -> the sum of a * b for each pair
void dots(const Call& call, const Threads& threads) {
  const Input model = call.operand(0);
  std::vector<const void*> factors;
  for (size_t k = 0; k < call.operands.size(); ++k) {
    factors.push_back(checked("a vector", call.operand(k), model, length_of(model)));
  }
  sum_products(dtype_of(model), factors, unshared_layout(model).systems(), length_of(model),
               checked("the sums", call.result(0), model, std::ssize(factors) / 2), threads);
}

// two of A, B and C = A B; the row starts and columns of each of the three -> the third
// Padding may follow the last row. That of the result is left as it is.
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
    if (rows < 0 || table[rows] > count) throw std::invalid_argument("a pattern does not fit");
    job.patterns[part] = {table.first(rows + 1), table.last(count), {}};
    job.values[part] = checked("values", values, model, count);
  }
  multiply_sparse(job, threads);
}

}  // namespace

std::vector<NamedHandler> product_handlers() {
  return {{"jax_sla_matvec", handler<matvec>},
          {"jax_sla_sampled_outer", handler<outer>},
          {"jax_sla_dots", handler<dots>},
          {"jax_sla_sparse_product", handler<sparse_product>}};
}

}  // namespace jax_sla
