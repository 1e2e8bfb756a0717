// Turns the statuses of a batch into a sentence for the user.
#include "cpu/failure_report.h"

#include <algorithm>

namespace jax_sla {
namespace {

std::string_view line_of(std::string_view text, int32_t number) {
  for (; number > 0; --number) {
    const size_t end = text.find('\n');
    if (end == text.npos) return {};
    text.remove_prefix(end + 1);
  }
  return text.substr(0, text.find('\n'));
}

std::string name_of(const std::string& noun, int64_t index, std::span<const int64_t> shape) {
  if (shape.empty()) return "the " + noun;
  std::string name;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    name.insert(0, std::to_string(index % shape[axis]) + (name.empty() ? "" : ", "));
  }
  return shape.size() == 1 ? noun + " " + name : noun + " (" + name + ")";
}

}  // namespace

std::string describe_first_failure(std::span<const int32_t> status, std::span<const int64_t> shape,
                                   std::string_view causes) {
  const auto has_failed = [&](int32_t code) { return code != 0 && !line_of(causes, code).empty(); };
  const auto first = std::find_if(status.begin(), status.end(), has_failed);
  if (first == status.end()) return {};
  std::string report = name_of(std::string(line_of(causes, 0)), first - status.begin(), shape) +
                       " failed with " + std::string(line_of(causes, *first)) + ".";
  if (const auto count = std::count_if(first, status.end(), has_failed); count > 1) {
    report +=
        " In all, " + std::to_string(count) + " of " + std::to_string(status.size()) + " failed.";
  }
  return report;
}

}  // namespace jax_sla
