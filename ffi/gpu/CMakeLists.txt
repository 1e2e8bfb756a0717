# The modules _cuda12, _cuda13 and _rocm. The vendor's compiler sees only the .cu files, and runs as
# a plain command: CMake's own GPU languages need a whole toolkit in its usual layout.

# Each takes minutes to build, so none is built unasked.
set(JAX_SLA_CUDA "$ENV{JAX_SLA_CUDA}" CACHE STRING "12, 13 or 12,13. ON means 13")
set(JAX_SLA_ROCM "$ENV{JAX_SLA_ROCM}" CACHE STRING "ON or OFF")

# Fails unless each of the named variables has a value.
function(require_for what)
  foreach(name ${ARGN})
    if(NOT ${name})
      message(FATAL_ERROR "The module for ${what} needs ${name}, which was not found. "
                          "docs/platforms.md says what a GPU module needs.")
    endif()
  endforeach()
endfunction()

function(add_gpu_module module)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "SOURCES;COMPILE;INCLUDE;DEFINE;LINK")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH ffi_directory)
  list(TRANSFORM given_DEFINE PREPEND -D OUTPUT_VARIABLE definitions)

  foreach(source copy/kernel.cu dense/fused.cu dense/kernels.cu sparse/direct.cu sparse/krylov.cu
                 sparse/pivoting.cu sparse/staged.cu)
    string(MAKE_C_IDENTIFIER "${module}/${source}" name)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${given_COMPILE} -std=c++20 -O3 ${definitions} "-I${ffi_directory}" -MD -MF
              "${object}.d" -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}"
      DEPENDS ${source}
      COMMENT "Building ${source} for ${module}"
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND device_objects "${object}")
  endforeach()

  # A target of its own, which builds from the vendor's headers alone.
  add_library(
    ${module}_handlers STATIC handlers/copy.cc handlers/dense.cc handlers/sparse.cc
    ${given_SOURCES} ${device_objects} $<TARGET_OBJECTS:thread_block_schedule>)
  target_compile_definitions(${module}_handlers PUBLIC ${given_DEFINE})
  target_include_directories(${module}_handlers SYSTEM PUBLIC ${given_INCLUDE}
                                                                "${jaxlib_directory}/include")
  target_link_libraries(${module}_handlers PUBLIC options)

  nanobind_add_module(_${module} STABLE_ABI NB_SUPPRESS_WARNINGS module.cc)
  target_compile_definitions(_${module} PRIVATE JAX_SLA_MODULE=_${module})
  target_link_libraries(_${module} PRIVATE ${module}_handlers ${given_LINK})
  # A toolkit stays where it is. Wheels may have been there for the build only, so Python finds those.
  foreach(library ${given_LINK})
    cmake_path(GET library PARENT_PATH directory)
    if(NOT directory MATCHES "/nvidia/cu[0-9]+/lib$")
      set_property(TARGET _${module} APPEND PROPERTY INSTALL_RPATH "${directory}")
    endif()
  endforeach()
  install(TARGETS _${module} LIBRARY DESTINATION jax_sla COMPONENT ${module})
endfunction()

if(JAX_SLA_CUDA)
  include(cuda.cmake)
endif()
if(JAX_SLA_ROCM)
  include(rocm.cmake)
endif()
