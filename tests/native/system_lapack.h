// Without Python there is no SciPy, so these tests use the system's LAPACK. A cross build has none.
#pragma once

#include <dlfcn.h>

#include "cpu/dense/lapack.h"

inline bool has_lapack() {
  static void* const library = [] {
    void* opened = dlopen("liblapack.so.3", RTLD_NOW);
    if (!opened) return opened;
    jax_sla::load_lapack(
        [=](const std::string& name) { return dlsym(opened, (name + "_").c_str()); });
    return opened;
  }();
  return library != nullptr;
}
