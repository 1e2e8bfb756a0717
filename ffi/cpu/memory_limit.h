// How much memory this process may use.
#pragma once

#include <cstdint>
#include <string>

namespace jax_sla {

// In bytes: the least of physical memory, the cap of any cgroup that holds the process, and what
// its own limits on address space and data leave. It takes some system calls.
int64_t find_memory_limit();

// What `find_memory_limit` last found.
int64_t memory_limit();

// The least cap of the process's cgroups and of their ancestors, in versions 1 and 2, or INT64_MAX.
// `root` stands before every path, so that a test can supply the files.
int64_t cgroup_memory_limit(const std::string& root = "");

}  // namespace jax_sla
