# Builds the GPU handlers and kernels for the host, against the test doubles in this folder.
# `__init__.py` sets PLATFORM, BUILD and XLA_INCLUDE.
FFI := ../../../ffi
VPATH := $(FFI)/gpu

cuda_FLAGS := -DJAX_SLA_CUDA
cuda_LIBRARY := dense/nvidia.cc
rocm_FLAGS := -DJAX_SLA_ROCM
rocm_LIBRARY := dense/amd.cc

SOURCES := block.cc machine.cc handlers/copy.cc handlers/dense.cc copy/kernel.cu dense/fused.cu \
  dense/kernels.cu $($(PLATFORM)_LIBRARY)
OBJECTS := $(SOURCES:%=$(BUILD)/%.o)

$(BUILD)/doubles.so: $(OBJECTS)
	$(CXX) -shared -pthread $^ -o $@

$(BUILD)/%.o: % Makefile
	@mkdir -p $(@D)
	$(CMAKE_CXX_COMPILER_LAUNCHER) $(CXX) -std=c++20 -Wall -Wextra -fPIC -fvisibility=hidden -MMD -MP \
	  $($(PLATFORM)_FLAGS) -I. -Iinclude -I$(FFI) -isystem $(XLA_INCLUDE) -x c++ -c $< -o $@

-include $(OBJECTS:.o=.d)
