cmake_minimum_required(VERSION 3.25...3.31)
project(jax_sla LANGUAGES CXX)

option(JAX_SLA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(JAX_SLA_WIDE_KERNELS NATIVE CACHE STRING
    "On x86-64: ON for all instruction sets, OFF for SSE2, or NATIVE for those this machine uses")
option(JAX_SLA_NATIVE_TESTS "Build the C++ tests instead of the Python extension" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(JAX_SLA_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
add_library(options INTERFACE)
target_include_directories(options INTERFACE ffi)
# Fused multiply-adds are wanted. Fast-math is not: the checks rely on NaN.
target_compile_options(options INTERFACE -Wall -Wextra -Wno-psabi -ffp-contract=fast
                                         -fno-math-errno -fno-fast-math)
# These passes of GCC find nothing in the AVX kernels, which are tiled by hand. Without them, and
# with fewer garbage collections, it takes a sixth less time. -O2 would cost 5% of the kernels'
# speed. The SSE2 kernels keep all passes, or GCC 12 crashes on them.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(idle_passes
      code-hoisting crossjumping devirtualize gcse gcse-after-reload ipa-bit-cp ipa-cp-clone ipa-icf
      ipa-vrp loop-interchange loop-unroll-and-jam partial-inlining predictive-commoning split-loops
      split-paths store-merging tree-loop-distribution tree-partial-pre tree-tail-merge
      version-loops-for-strides)
  list(TRANSFORM idle_passes PREPEND -fno-)
  target_compile_options(options INTERFACE --param=ggc-min-heapsize=1048576)
endif()
target_link_libraries(options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

add_library(
  common OBJECT
  ffi/core/analysis/aggregation.cc
  ffi/core/analysis/analyse.cc
  ffi/core/analysis/band_order.cc
  ffi/core/analysis/block_triangular.cc
  ffi/core/analysis/colouring.cc
  ffi/core/analysis/lines.cc
  ffi/core/analysis/product_pattern.cc
  ffi/core/analysis/elimination_tree.cc
  ffi/core/analysis/matching.cc
  ffi/core/analysis/minimum_degree.cc
  ffi/core/analysis/pivot_order.cc
  ffi/core/analysis/row_plan.cc
  ffi/core/analysis/sweep_tasks.cc
  ffi/core/analysis/targets.cc
  ffi/core/thread_block/analyse.cc
  ffi/cpu/direct/blas/left_looking.cc
  ffi/cpu/direct/blas/inverse.cc
  ffi/cpu/direct/blas/square.cc
  ffi/cpu/direct/blas/tree.cc
  ffi/cpu/copy/run.cc
  ffi/cpu/crew.cc
  ffi/cpu/dense/cost.cc
  ffi/cpu/dense/lapack.cc
  ffi/cpu/dense/lapack_threads.cc
  ffi/cpu/dense/run.cc
  ffi/cpu/dense/schedule.cc
  ffi/cpu/direct/kept/inspection.cc
  ffi/cpu/direct/kept/triangle.cc
  ffi/cpu/direct/pivoting/determinant_review.cc
  ffi/cpu/direct/pivoting/memo.cc
  ffi/cpu/direct/pivoting/multifrontal.cc
  ffi/cpu/direct/pivoting/multifrontal_inverse.cc
  ffi/cpu/direct/pivoting/solver.cc
  ffi/cpu/direct/run.cc
  ffi/cpu/direct/schedule.cc
  ffi/cpu/direct/single/task_graph.cc
  ffi/cpu/eigen/run.cc
  ffi/cpu/eigen/small_pencil.cc
  ffi/cpu/failure_report.cc
  ffi/cpu/instruction_sets.cc
  ffi/cpu/krylov/run.cc
  ffi/cpu/krylov/schedule.cc
  ffi/cpu/krylov/slices.cc
  ffi/cpu/memory.cc
  ffi/cpu/memory_limit.cc
  ffi/cpu/products.cc
  ffi/cpu/sparse_products.cc
  ffi/cpu/threads.cc
  ffi/cpu/traced_indices.cc
  ffi/cpu/attention/run.cc
  ffi/cpu/attention/schedule.cc
  ffi/cpu/eigen/early_count.cc)
target_link_libraries(common PUBLIC options)
# In a unity build, headers are read once for many files.
set_target_properties(common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)

# The CPU's module sizes a GPU's workspace by the same code that the GPU's module lays it out with.
add_library(thread_block_schedule OBJECT ffi/core/thread_block/schedule.cc)
target_link_libraries(thread_block_schedule PUBLIC options)

# The linker keeps the first copy of an inline function, so the narrowest sets come first.
set(kernel_objects common thread_block_schedule)
macro(add_instruction_set name)
  add_library(${name} OBJECT ffi/cpu/dense/kernels.cc ffi/cpu/lane_kernels.cc
                             ffi/cpu/direct/single/kernels.cc ffi/cpu/krylov/kernels.cc
                             ffi/cpu/attention/kernels.cc ffi/cpu/eigen/kernels.cc)
  target_link_libraries(${name} PUBLIC options)
  target_compile_definitions(${name} PRIVATE JAX_SLA_TARGET=${name})
  # The lanes are vectorised by hand, and the loops around them are too short to gain.
  target_compile_options(${name} PRIVATE -fno-tree-vectorize ${ARGN})
  set_property(SOURCE ffi/cpu/instruction_sets.cc APPEND PROPERTY COMPILE_DEFINITIONS
                                                                  JAX_SLA_HAS_${name})
  list(APPEND kernel_objects ${name})
endmacro()

set(has_avx2 FALSE)
set(has_avx512 FALSE)
set(is_native FALSE)
if(JAX_SLA_WIDE_KERNELS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(has_avx2 TRUE)
  set(has_avx512 TRUE)
  if(JAX_SLA_WIDE_KERNELS STREQUAL "NATIVE" AND NOT CMAKE_CROSSCOMPILING)
    set(is_native TRUE)
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -march=native -dM -E -x c++ /dev/null
                    OUTPUT_VARIABLE features COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "AVX2" has_avx2 "${features}")
    string(REGEX MATCH "AVX512VL" has_avx512 "${features}")
  endif()
endif()
# A machine with AVX2 never uses SSE2. One with AVX-512 still uses AVX2, for small batches.
if(NOT (is_native AND has_avx2))
  add_instruction_set(baseline)
endif()
if(has_avx2)
  add_instruction_set(avx2 -mavx2 -mfma ${idle_passes})
endif()
if(has_avx512)
  add_instruction_set(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl ${idle_passes})
endif()

if(JAX_SLA_NATIVE_TESTS)
  add_subdirectory(tests/native)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
                                             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib_directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

nanobind_add_module(
  _cpu STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN jax_sla ffi/cpu/module.cc ffi/cpu/interpreter.cc
  ffi/cpu/constant_bindings.cc ffi/cpu/workspace_bindings.cc
  ffi/cpu/handlers/dense.cc ffi/cpu/handlers/copy.cc ffi/cpu/handlers/direct.cc
  ffi/cpu/handlers/failure.cc ffi/cpu/handlers/krylov.cc ffi/cpu/handlers/products.cc
  ffi/cpu/handlers/attention.cc ffi/cpu/handlers/incomplete_factor.cc ffi/cpu/handlers/eigen.cc)
get_target_property(nanobind_library _cpu LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(_cpu ${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_cpu SYSTEM PRIVATE "${jaxlib_directory}/include")
target_link_libraries(_cpu PRIVATE ${kernel_objects})
install(TARGETS _cpu LIBRARY DESTINATION jax_sla)

add_subdirectory(ffi/gpu)
