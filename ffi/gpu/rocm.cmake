set(JAX_SLA_ROCM_ARCHITECTURES "gfx908,gfx90a,gfx942,gfx950,gfx1030,gfx1100,gfx1101,gfx1200,gfx1201"
    CACHE STRING "clang's --offload-arch")
set(JAX_SLA_HIP_FLAGS "" CACHE STRING "Further flags for the HIP compiler")

set(roots $ENV{ROCM_PATH} /opt/rocm)
find_program(JAX_SLA_HIP_COMPILER NAMES amdclang++ hipcc HINTS ${roots} PATH_SUFFIXES bin)
find_path(JAX_SLA_rocsolver_INCLUDE rocsolver/rocsolver.h HINTS ${roots} PATH_SUFFIXES include)
foreach(name amdhip64 rocblas rocsolver)
  find_library(JAX_SLA_${name}_LIBRARY ${name} HINTS ${roots} PATH_SUFFIXES lib lib64)
endforeach()

require_for(ROCm JAX_SLA_HIP_COMPILER JAX_SLA_rocsolver_INCLUDE JAX_SLA_amdhip64_LIBRARY
            JAX_SLA_rocblas_LIBRARY JAX_SLA_rocsolver_LIBRARY)
separate_arguments(flags UNIX_COMMAND "${JAX_SLA_HIP_FLAGS}")
add_gpu_module(
  rocm
  SOURCES dense/amd.cc sparse/csrrf.cc
  COMPILE "${JAX_SLA_HIP_COMPILER}" -x hip --offload-arch=${JAX_SLA_ROCM_ARCHITECTURES} -fPIC
          -fvisibility=hidden -Wall -Wextra ${flags}
  DEFINE JAX_SLA_ROCM __HIP_PLATFORM_AMD__
  INCLUDE "${JAX_SLA_rocsolver_INCLUDE}"
  LINK "${JAX_SLA_rocsolver_LIBRARY}" "${JAX_SLA_rocblas_LIBRARY}" "${JAX_SLA_amdhip64_LIBRARY}")
