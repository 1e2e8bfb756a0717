// What one call may use of a GPU: a stream, and scratch memory that its allocator frees afterwards.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "gpu/vendor.h"

namespace jax_sla::gpu {

class Device {
 public:
  using Allocator = std::function<void*(size_t bytes)>;

  Device(Stream stream, Allocator allocate) : stream_(stream), allocate_(std::move(allocate)) {}

  Stream stream() const { return stream_; }

  // Never null, and not cleared.
  template <class T>
  T* scratch(size_t count) {
    const size_t bytes = std::max<size_t>(count, 1) * sizeof(T);
    if (used_ == blocks_.size()) blocks_.emplace_back();
    Block& block = blocks_[used_++];
    if (block.bytes < bytes) block = {allocate_(bytes), bytes};
    return static_cast<T*>(block.data);
  }

  // Scratch that `step` takes serves later steps too. The stream keeps them in order.
  template <class Step>
  void with_own_scratch(const Step& step) {
    const size_t before = used_;
    step();
    used_ = before;
  }

 private:
  struct Block {
    void* data = nullptr;
    size_t bytes = 0;
  };

  Stream stream_;
  Allocator allocate_;
  std::vector<Block> blocks_;
  size_t used_ = 0;
};

}  // namespace jax_sla::gpu
