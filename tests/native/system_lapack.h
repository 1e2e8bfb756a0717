// Without Python there is no SciPy, so these tests use the system's LAPACK. A cross build has none.
#pragma once

#include <dlfcn.h>

#include "cpu/dense/lapack.h"

inline bool load_system_lapack() {
  void* const library = dlopen("liblapack.so.3", RTLD_NOW);
  if (!library) return false;
  jax_sla::load_lapack(
      [=](const std::string& name) { return dlsym(library, (name + "_").c_str()); });
  return true;
}

inline bool has_lapack() {
  static const bool is_loaded = load_system_lapack();
  return is_loaded;
}
