# The modules jax_sla._cuda and jax_sla._rocm. The vendor's compiler sees only the .cu files, and
# runs as a plain command: CMake's own GPU languages need a whole toolkit in its usual layout.

# AUTO builds a module if all it needs is found, and ON fails if not. The environment sets defaults.
foreach(option JAX_SLA_CUDA JAX_SLA_ROCM)
  set(default AUTO)
  if(NOT "$ENV{${option}}" STREQUAL "")
    set(default "$ENV{${option}}")
  endif()
  set(${option} "${default}" CACHE STRING "ON, OFF or AUTO")
endforeach()

# Sets `found` if each of the named variables has a value.
function(require_for option)
  set(missing ${ARGN})
  foreach(name ${ARGN})
    if(${name})
      list(REMOVE_ITEM missing ${name})
    endif()
  endforeach()
  set(found TRUE PARENT_SCOPE)
  if(missing)
    set(found FALSE PARENT_SCOPE)
    set(severity FATAL_ERROR)
    if(${option} STREQUAL "AUTO")
      set(severity STATUS)
    endif()
    list(JOIN missing ", " missing)
    message(${severity} "${option} is ${${option}}, but these were not found: ${missing}. "
                        "docs/platforms.md says what a GPU module needs.")
  endif()
endfunction()

function(add_gpu_module platform)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "SOURCES;COMPILE;INCLUDE;DEFINE;LINK")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH ffi_directory)
  list(TRANSFORM given_DEFINE PREPEND -D OUTPUT_VARIABLE definitions)

  foreach(source copy/kernel.cu dense/fused.cu dense/kernels.cu sparse/direct.cu sparse/krylov.cu
                 sparse/pivoting.cu sparse/staged.cu)
    string(MAKE_C_IDENTIFIER "${platform}/${source}" name)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${given_COMPILE} -std=c++20 -O3 ${definitions} "-I${ffi_directory}" -MD -MF
              "${object}.d" -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}"
      DEPENDS ${source}
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND device_objects "${object}")
  endforeach()

  # A target of its own, which builds from the vendor's headers alone.
  add_library(
    ${platform}_handlers STATIC handlers/copy.cc handlers/dense.cc handlers/sparse.cc
    ${given_SOURCES} ${device_objects} $<TARGET_OBJECTS:thread_block_schedule>)
  target_compile_definitions(${platform}_handlers PUBLIC ${given_DEFINE})
  target_include_directories(${platform}_handlers SYSTEM PUBLIC ${given_INCLUDE}
                                                                "${jaxlib_directory}/include")
  target_link_libraries(${platform}_handlers PUBLIC options)

  nanobind_add_module(_${platform} STABLE_ABI NB_SUPPRESS_WARNINGS module.cc)
  target_compile_definitions(_${platform} PRIVATE JAX_SLA_MODULE=_${platform})
  target_link_libraries(_${platform} PRIVATE ${platform}_handlers ${given_LINK})
  # A toolkit stays where it is. Wheels may have been there for the build only, so Python finds those.
  foreach(library ${given_LINK})
    cmake_path(GET library PARENT_PATH directory)
    if(NOT directory MATCHES "/nvidia/cu[0-9]+/lib$")
      set_property(TARGET _${platform} APPEND PROPERTY INSTALL_RPATH "${directory}")
    endif()
  endforeach()
  install(TARGETS _${platform} LIBRARY DESTINATION jax_sla COMPONENT ${platform})
endfunction()

if(JAX_SLA_CUDA)
  include(cuda.cmake)
endif()
if(JAX_SLA_ROCM)
  include(rocm.cmake)
endif()
