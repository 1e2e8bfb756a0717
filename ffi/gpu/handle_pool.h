#pragma once

#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "gpu/vendor.h"

namespace jax_sla::gpu {

// A library's handle, on loan from a pool because creating one takes milliseconds.
//
// `Kind` has a type `Handle`, and functions `create()` and `attach(handle, stream)`. A handle
// belongs to one device. It also stays with one stream, since work that is still queued may use
// memory that the handle owns.
template <class Kind>
class Borrowed {
 public:
  using Handle = typename Kind::Handle;

  explicit Borrowed(Stream stream) : Borrowed(Place{current_device(), stream}) {
    // The other constructor has finished, so the destructor runs if this throws.
    if (held_.empty()) held_.push_back(Kind::create());
    Kind::attach(held_.front(), stream);
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {
    const std::lock_guard lock(pool().mutex);
    idle_->splice(idle_->begin(), held_);
  }

  operator Handle() const { return held_.front(); }

 private:
  using Place = std::pair<int, Stream>;
  struct Pool {
    std::mutex mutex;
    std::map<Place, std::list<Handle>> idle;
  };

  explicit Borrowed(Place place) {
    const std::lock_guard lock(pool().mutex);
    idle_ = &pool().idle[place];
    if (!idle_->empty()) held_.splice(held_.begin(), *idle_, idle_->begin());
  }

  // Never destroyed: at exit the driver may have shut down first.
  static Pool& pool() {
    static Pool& instance = *new Pool;
    return instance;
  }

  std::list<Handle>* idle_;
  std::list<Handle> held_;  // a list, so that giving the handle back cannot fail
};

}  // namespace jax_sla::gpu
