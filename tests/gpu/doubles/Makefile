# Builds the GPU handlers and kernels for the host, against the test doubles in this folder.
# `__init__.py` sets PLATFORM, BUILD, XLA_INCLUDE and INSTRUMENT.
FFI := ../../../ffi
VPATH := $(FFI)/gpu $(FFI)

cuda_FLAGS := -DJAX_SLA_CUDA
cuda_LIBRARY := dense/nvidia.cc sparse/cudss.cc cudss.cc
rocm_FLAGS := -DJAX_SLA_ROCM
rocm_LIBRARY := dense/amd.cc sparse/csrrf.cc

ON_XLA := machine.cc handlers/copy.cc handlers/dense.cc handlers/sparse.cc
BLOCKS := block.cc sparse/direct.cu sparse/krylov.cu sparse/pivoting.cu sparse/staged.cu
SOURCES := $(BLOCKS) $(ON_XLA) copy/kernel.cu dense/fused.cu dense/kernels.cu \
  core/thread_block/schedule.cc $($(PLATFORM)_LIBRARY)
OBJECTS := $(SOURCES:%=$(BUILD)/%.o)

$(BUILD)/doubles.so: $(OBJECTS)
	$(CXX) -shared -pthread $(INSTRUMENT) $^ -o $@

$(ON_XLA:%=$(BUILD)/%.o): FLAGS := -isystem $(XLA_INCLUDE)
# A GPU fuses multiply-adds. Fortified long jumps refuse to change stacks.
FUSED := -ffp-contract=fast -fexpensive-optimizations $(shell grep -qw fma /proc/cpuinfo && echo -mfma)
$(BLOCKS:%=$(BUILD)/%.o): FLAGS := -O1 $(FUSED) -U_FORTIFY_SOURCE $(INSTRUMENT)

$(BUILD)/%.o: % Makefile
	@mkdir -p $(@D)
	$(CMAKE_CXX_COMPILER_LAUNCHER) $(CXX) -std=c++20 -Wall -Wextra -fPIC -fvisibility=hidden -MMD -MP \
	  $($(PLATFORM)_FLAGS) -DJAX_SLA_ON_GPU=true $(FLAGS) -I. -Iinclude -I$(FFI) -x c++ -c $< -o $@

-include $(OBJECTS:.o=.d)
