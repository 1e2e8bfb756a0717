// The CPU's handler for a pass of attention. Its first operand is the table of tiles, and an
// attribute for each field says where that lies among the other operands and the results.
#include <optional>

#include "cpu/attention/job.h"
#include "cpu/handlers/call.h"
#include "cpu/handlers/handlers.h"

namespace jax_sla::attention {
namespace {

Storage storage_of(const Input& array) {
  switch (array.element_type()) {
    case ffi::F32:
      return Storage::kFloat32;
    case ffi::F64:
      return Storage::kFloat64;
    case ffi::F16:
      return Storage::kFloat16;
    case ffi::BF16:
      return Storage::kBFloat16;
    case ffi::PRED:
      return Storage::kBool;
    case ffi::S32:
    case ffi::U32:
      return Storage::kInteger32;
    default:
      throw std::invalid_argument("attention does not take this dtype");
  }
}

// The heads and the rows of a field, and the numbers in an entry.
struct Extent {
  int64_t heads, rows, length = 1;
  bool is_for_pairs = false;  // then an entry may also be one number for all keys
};

// An attribute holds the index of the array, the offset of the first entry, and the strides of
// buffers, heads, rows and keys. If it is absent, so is the field.
struct Fields {
  const Call& call;
  int64_t buffers;
  Storage real;  // that of the sums
  bool are_results;

  // Without `wanted`, the field may have any dtype that is widened on load.
  Field needed(const char* name, Extent extent, std::optional<Storage> wanted = {}) const {
    const auto require = [&](bool holds) {
      if (!holds) throw std::invalid_argument(std::string(name) + " has the wrong shape or dtype");
    };
    const auto place = call.attribute<ffi::Span<const int64_t>>(name);
    require(place.size() == 6 && *std::min_element(place.begin(), place.end()) >= 0);
    const Input array = are_results ? call.result(place[0]) : call.operand(place[0]);
    const Storage storage = storage_of(array);
    require(wanted ? storage == *wanted : storage <= real);

    const bool has_keys = extent.is_for_pairs && place[5] > 0 && extent.length > 1;
    const int64_t counts[] = {buffers, extent.heads, extent.rows};
    int64_t strides[3];
    // Doubles cannot overflow here, and are exact for any array that fits in memory.
    double stop = static_cast<double>(place[1]) +
                  static_cast<double>(extent.is_for_pairs && !has_keys ? 1 : extent.length);
    for (int axis = 0; axis < 3; ++axis) {
      strides[axis] = counts[axis] > 1 ? place[2 + axis] : 0;
      stop += static_cast<double>(counts[axis] - 1) * static_cast<double>(strides[axis]);
    }
    require(stop <= static_cast<double>(array.element_count()));
    if (are_results) advise_large_pages(array.untyped_data(), array.size_bytes());
    const int64_t size = bytes_of(storage);
    auto* data = static_cast<std::byte*>(array.untyped_data()) + place[1] * size;
    return {data, storage, strides[0] * size, strides[1] * size, strides[2] * size, has_keys};
  }

  Field optional(const char* name, Extent extent, std::optional<Storage> wanted) const {
    return call.attributes.contains(name) ? needed(name, extent, wanted) : Field{};
  }
};

void read_settings(const Call& call, Job& job) {
  const auto size = [&](const char* name, int32_t least) {
    return call.ranged<int32_t>(name, least, kMostRows);
  };
  job.is_backward = call.flag("is_backward"), job.is_double = call.flag("is_double");
  job.buffers = call.ranged<int32_t>("buffers", 1);
  job.q_rows = size("q_rows", 0), job.kv_rows = size("kv_rows", 0);
  job.heads = size("heads", 1), job.kv_heads = size("kv_heads", 1);
  if (job.heads % job.kv_heads) throw std::invalid_argument("kv_heads does not divide heads");
  job.head_dim = size("head_dim", 1), job.stored_dim = size("stored_dim", job.head_dim);
  job.tile_size = call.ranged<int32_t>("tile_size", 1, kMostRows / job.group());
  job.block_size = call.ranged<int32_t>("block_size", 1, 4096);
  job.left = call.ranged<int32_t>("left", 0, 2 * kMostRows);
  job.right = call.ranged<int32_t>("right", 0, 2 * kMostRows);
  job.may_hide_rows = call.flag("may_hide_rows"), job.is_capped = call.flag("is_capped");
  job.product_factor = call.attribute<double>("product_factor");
  job.score_factor = call.attribute<double>("score_factor");
  job.unit = call.attribute<double>("unit"), job.scale = call.attribute<double>("scale");
  job.drop_below = call.ranged<uint32_t>("drop_below");
  job.kept_factor = call.attribute<double>("kept_factor");
  job.page_size = size("page_size", 1), job.page_entries = size("page_entries", 0);
}

void find_fields(const Call& call, Job& job) {
  const Storage real = job.is_double ? Storage::kFloat64 : Storage::kFloat32;
  const Fields in{call, job.buffers, real, false}, out{call, job.buffers, real, true};
  const Extent number{job.heads, job.q_rows}, query{job.heads, job.q_rows, job.head_dim};
  const Extent key{job.kv_heads, job.kv_rows, job.head_dim};
  const Extent pair{job.heads, job.q_rows, job.kv_rows, true};
  job.q = in.needed("q", query), job.k = in.needed("k", key), job.v = in.needed("v", key);
  job.slopes = in.optional("slopes", number, real);
  job.noise = in.optional("noise", number, Storage::kInteger32);
  job.ids = in.optional("ids", {1, std::max(job.q_rows, job.kv_rows)}, Storage::kInteger32);
  job.pages = in.optional("pages", {1, job.page_entries}, Storage::kInteger32);
  job.bias = in.optional("bias", pair, real), job.mask = in.optional("mask", pair, Storage::kBool);

  const Fields& residuals = job.is_backward ? in : out;
  job.out = residuals.needed("out", query, real);
  job.peak = residuals.needed("peak", number, real);
  job.excess = residuals.needed("excess", number, real);
  if (job.is_backward) {
    job.d_out = in.needed("d_out", query), job.d_lse = in.needed("d_lse", number, real);
    job.spoiled_keys = in.needed("spoiled_keys", {1, job.kv_rows}, Storage::kBool);
    job.d_q = out.needed("d_q", {job.heads, job.q_rows, job.stored_dim}, real);
    job.d_k = out.needed("d_k", {job.kv_heads, job.kv_rows, job.stored_dim}, real);
    job.d_v = out.needed("d_v", {job.kv_heads, job.kv_rows, job.stored_dim}, real);
    job.d_slopes = out.optional("d_slopes", number, real);
    job.d_bias = out.optional("d_bias", pair, real);
  } else {
    job.lse = out.needed("lse", number, real);
  }
  if (job.pages && (job.ids || job.bias || job.mask || job.d_bias)) {
    throw std::invalid_argument("a paged cache takes no segment ids, bias or mask");
  }
}

void attend(const Call& call, const Threads& threads) {
  Job job;
  const auto words = call.table(0);
  job.tiles = {reinterpret_cast<const Tile*>(words.data()), words.size_bytes() / sizeof(Tile)};
  read_settings(call, job);
  find_fields(call, job);
  run(job, threads);
}

}  // namespace
}  // namespace jax_sla::attention

namespace jax_sla {

std::vector<NamedHandler> attention_handlers() {
  return {{"jax_sla_attention", handler<attention::attend>}};
}

}  // namespace jax_sla
