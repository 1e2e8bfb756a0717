// Reads the limits on memory from the system, the cgroups and `getrlimit`.
#include "cpu/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>
#include <vector>

namespace jax_sla {
namespace {

std::atomic<int64_t> last_found{-1};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

bool names_memory(const std::string& controllers) {
  return std::ranges::count(split(controllers, ','), "memory") > 0;
}

// The path of the process's group. A line reads "number:controllers:path", and that of version 2
// has no controllers.
std::string own_group(const std::string& root, bool is_version_2) {
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (is_version_2 ? controllers.empty() : names_memory(controllers)) return path;
  }
  return {};
}

// A group without a cap has no such file, or "max" in it.
int64_t least_cap_upwards(const std::string& mount, std::string group, const char* file) {
  for (int64_t least = INT64_MAX;; group.resize(group.rfind('/'))) {
    if (int64_t cap; std::ifstream(mount + group + "/" + file) >> cap) least = std::min(least, cap);
    if (group.find('/') == group.npos) return least;
  }
}

// What a limit of `setrlimit` leaves, given the field of /proc/self/statm that counts against it.
int64_t room_under(decltype(RLIMIT_AS) resource, int field) {
  rlimit limit;
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= INT64_MAX) return INT64_MAX;
  std::ifstream sizes("/proc/self/statm");
  int64_t pages = 0;
  for (int k = 0; k <= field; ++k) sizes >> pages;
  return std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - pages * sysconf(_SC_PAGESIZE), 0);
}

}  // namespace

int64_t cgroup_memory_limit(const std::string& root) {
  int64_t least = INT64_MAX;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // A line reads "id parent device subtree place ... - type source options".
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string &subtree = fields[3], &place = fields[4], &type = fields.end()[-3];
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && !(type == "cgroup" && names_memory(fields.back()))) continue;

    // A container often mounts only its own part of the hierarchy.
    std::string group = own_group(root, is_version_2);
    if (subtree != "/") {
      group = (group + "/").starts_with(subtree + "/") ? group.substr(subtree.size()) : "";
    }
    const char* file = is_version_2 ? "memory.max" : "memory.limit_in_bytes";
    least = std::min(least, least_cap_upwards(root + place, group, file));
  }
  return least;
}

int64_t find_memory_limit() {
  static const int64_t fixed =
      std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), cgroup_memory_limit());
  return last_found = std::min({fixed, room_under(RLIMIT_AS, 0), room_under(RLIMIT_DATA, 5)});
}

int64_t memory_limit() {
  const int64_t known = last_found;
  return known >= 0 ? known : find_memory_limit();
}

}  // namespace jax_sla
