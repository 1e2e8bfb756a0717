# Each part of CUDA 13 may come from a toolkit or from NVIDIA's wheels, which are preferred.
set(JAX_SLA_CUDA_ARCHITECTURE all-major CACHE STRING
    "nvcc's -arch: all-major, native, sm_90, ...; or several such as sm_80,sm_90")
set(architectures -arch=${JAX_SLA_CUDA_ARCHITECTURE})
if(JAX_SLA_CUDA_ARCHITECTURE MATCHES ",")
  string(REPLACE "," ";" architectures "${JAX_SLA_CUDA_ARCHITECTURE}")
  list(TRANSFORM architectures REPLACE "^sm_(.*)" "-gencode=arch=compute_\\1,code=sm_\\1")
endif()

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as wheels; print(*wheels.__path__, sep=';')"
  OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(roots ${CUDAToolkit_ROOT} ${wheels} $ENV{CUDA_HOME} $ENV{CUDA_PATH})

find_program(JAX_SLA_NVCC nvcc HINTS ${roots} PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(JAX_SLA_NVCC)
  execute_process(COMMAND "${JAX_SLA_NVCC}" --version OUTPUT_VARIABLE version)
  string(REGEX MATCH "release 13\\." nvcc_13 "${version}")
  # The runtime's headers must be the compiler's own, and it knows where those are.
  execute_process(COMMAND "${JAX_SLA_NVCC}" --dryrun -E -x cu - ERROR_VARIABLE steps OUTPUT_QUIET)
  if(steps MATCHES " TOP=([^\n]*)")
    file(REAL_PATH "${CMAKE_MATCH_1}" toolkit)
  endif()
endif()

find_path(JAX_SLA_CUDART_INCLUDE cuda_runtime.h HINTS ${toolkit} PATH_SUFFIXES include)
foreach(header cublas_v2 cusolverDn)
  find_path(JAX_SLA_${header}_INCLUDE ${header}.h HINTS ${roots} ${toolkit} PATH_SUFFIXES include)
endforeach()
# The wheels have no names without a version.
foreach(library cudart.so.13 cublas.so.13 cusolver.so.12)
  string(REGEX REPLACE "\\..*" "" name ${library})
  find_library(JAX_SLA_${name}_LIBRARY lib${library} HINTS ${roots} ${toolkit}
               PATH_SUFFIXES lib lib64)
endforeach()

require_for(JAX_SLA_CUDA nvcc_13 JAX_SLA_CUDART_INCLUDE JAX_SLA_cublas_v2_INCLUDE
            JAX_SLA_cusolverDn_INCLUDE JAX_SLA_cudart_LIBRARY JAX_SLA_cublas_LIBRARY
            JAX_SLA_cusolver_LIBRARY)
if(found)
  # nvcc refuses C++ compilers that are newer than it knows.
  set(compile "${JAX_SLA_NVCC}" -ccbin "${CMAKE_CXX_COMPILER}")
  execute_process(COMMAND ${compile} -std=c++20 -x cu -c /dev/null -o probe.o
                  WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" RESULT_VARIABLE failure)
  string(COMPARE EQUAL "${failure}" 0 a_CXX_that_nvcc_accepts)
  require_for(JAX_SLA_CUDA a_CXX_that_nvcc_accepts)
endif()
if(found)
  add_gpu_module(
    cuda
    SOURCES dense/nvidia.cc sparse/cudss.cc
    COMPILE ${compile} ${architectures} --threads=0 --expt-relaxed-constexpr
            -Xcompiler=-fPIC,-fvisibility=hidden
    DEFINE JAX_SLA_CUDA
    INCLUDE "${JAX_SLA_CUDART_INCLUDE}" "${JAX_SLA_cublas_v2_INCLUDE}"
            "${JAX_SLA_cusolverDn_INCLUDE}"
    LINK "${JAX_SLA_cusolver_LIBRARY}" "${JAX_SLA_cublas_LIBRARY}" "${JAX_SLA_cudart_LIBRARY}")
endif()
