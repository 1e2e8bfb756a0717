# Each part of CUDA may come from a toolkit or from NVIDIA's wheels, which are preferred. Those of
# CUDA 12 have no nvcc.
set(JAX_SLA_CUDA_ARCHITECTURE "" CACHE STRING
    "nvcc's -arch, or a list such as sm_80,sm_90. By default, those of this machine's GPUs")

set(wanted "${JAX_SLA_CUDA_ARCHITECTURE}")
if(NOT wanted)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE failure ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" wanted "${capabilities}")
  list(TRANSFORM wanted REPLACE "(.+)\\.(.)" "sm_\\1\\2")
  if(failure OR NOT wanted)
    set(wanted all-major)
  endif()
endif()
set(architectures -arch=${wanted})
if(wanted MATCHES "[,;]")
  string(REPLACE "," ";" architectures "${wanted}")
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  list(GET architectures -1 newest)
  list(TRANSFORM architectures REPLACE "^sm_(.*)" "-gencode=arch=compute_\\1,code=sm_\\1")
  # The driver compiles this PTX for any later GPU.
  string(REPLACE "sm_" "compute_" newest ${newest})
  list(APPEND architectures -gencode=arch=${newest},code=${newest})
endif()

function(is_wanted_nvcc result nvcc)
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "release ${major}\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(add_cuda_module major)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu${major} as w; print(*w.__path__, sep=';')"
    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(roots ${CUDAToolkit_ROOT} ${wheels} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
  find_program(nvcc nvcc HINTS ${roots} PATHS /usr/local/cuda-${major} /usr/local/cuda
               PATH_SUFFIXES bin VALIDATOR is_wanted_nvcc NO_CACHE)
  require_for("CUDA ${major}" nvcc)

  # The headers must be the compiler's own, and it knows where those are.
  execute_process(COMMAND "${nvcc}" --dryrun -E -x cu - ERROR_VARIABLE steps OUTPUT_QUIET)
  if(steps MATCHES " TOP=([^\n]*)")
    file(REAL_PATH "${CMAKE_MATCH_1}" toolkit)
  endif()
  foreach(header cuda_runtime cublas_v2 cusolverDn)
    find_path(${header} ${header}.h HINTS ${toolkit} ${roots} PATH_SUFFIXES include NO_CACHE)
  endforeach()
  # The wheels have no names without a version.
  math(EXPR of_cusolver "${major} - 1")
  foreach(library cudart.so.${major} cublas.so.${major} cusolver.so.${of_cusolver})
    string(REGEX REPLACE "\\..*" "" name ${library})
    find_library(${name} lib${library} HINTS ${toolkit} ${roots} PATH_SUFFIXES lib lib64 NO_CACHE)
  endforeach()
  require_for("CUDA ${major}" cuda_runtime cublas_v2 cusolverDn cudart cublas cusolver)

  add_gpu_module(
    cuda${major}
    SOURCES dense/nvidia.cc sparse/cudss.cc
    COMPILE "${nvcc}" -ccbin "${CMAKE_CXX_COMPILER}" ${architectures} --threads=0
            --expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-fPIC,-fvisibility=hidden
    DEFINE JAX_SLA_CUDA
    INCLUDE "${cuda_runtime}" "${cublas_v2}" "${cusolverDn}"
    LINK "${cusolver}" "${cublas}" "${cudart}")
endfunction()

if(JAX_SLA_CUDA MATCHES "12")
  add_cuda_module(12)
endif()
if(JAX_SLA_CUDA MATCHES "13" OR NOT JAX_SLA_CUDA MATCHES "12")
  add_cuda_module(13)
endif()
