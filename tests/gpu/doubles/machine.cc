// Serves XLA's calls to the GPU handlers on the host, and gives the tests their controls.
#include "machine.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu/handlers/handlers.h"
#include "gpu/sparse/library.h"
#include "runtime.h"
#include "xla/ffi/api/ffi.h"

namespace doubles {

struct Queue {};

namespace {

constexpr size_t kGuardBytes = 256;
constexpr int kMostHandlers = 32;

struct Region {
  const char* data;
  size_t bytes;
  Access access;
};

// One call of a handler.
struct Session {
  Queue* stream;
  std::vector<Region> regions;
  std::vector<std::unique_ptr<char[]>> blocks;
  std::vector<std::function<void()>> queue;
  std::string complaint;
  int unfreed = 0;
};

// What tests set and read.
struct Controls {
  std::mutex mutex;
  std::map<std::string, void*> routines;
  std::string log, copy_of_log;
  int calls_until_failure = 0;
  std::atomic<int> device = 0, stream = 0, handles = 0, live_objects = 0, most_blocks = 0;
  std::atomic<bool> ends_only = false, corrupts_factors = false, has_faults = false;
  std::atomic<bool> real_threads = false;
} controls;

constinit Properties device_properties = kSmallDevice;
Queue streams[2];
thread_local Session* session;
thread_local const XLA_FFI_Api* xla_api;

XLA_FFI_Error* error(const std::string& message) {
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message.c_str(),
                                 XLA_FFI_Error_Code_INTERNAL};
  return xla_api->XLA_FFI_Error_Create(&args);
}

size_t bytes_of(const XLA_FFI_Buffer& buffer) {
  size_t bytes = xla::ffi::ByteWidth(static_cast<xla::ffi::DataType>(buffer.dtype));
  for (int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
  return bytes;
}

// XLA does not clear results, so neither do we.
void add_buffers(const XLA_FFI_CallFrame& frame) {
  for (int64_t k = 0; k < frame.args.size; ++k) {
    const auto& buffer = *static_cast<XLA_FFI_Buffer*>(frame.args.args[k]);
    session->regions.push_back({static_cast<char*>(buffer.data), bytes_of(buffer), Access::kRead});
  }
  for (int64_t k = 0; k < frame.rets.size; ++k) {
    const auto& buffer = *static_cast<XLA_FFI_Buffer*>(frame.rets.rets[k]);
    char* data = static_cast<char*>(buffer.data);
    if (bytes_of(buffer) == 0) continue;
    if (!is_on_device(data, 1, Access::kRead)) fill_with_nan(data, bytes_of(buffer));
    session->regions.push_back({data, bytes_of(buffer), Access::kWrite});
  }
}

XLA_FFI_Error* allocate(XLA_FFI_DeviceMemory_Allocate_Args* args) {
  if (is_sabotaged("scratch " + std::to_string(args->size))) return error("out of memory");
  const size_t bytes = args->size + 2 * kGuardBytes;
  char* block = session->blocks.emplace_back(new char[bytes]).get();
  fill_with_nan(block, bytes);
  args->data = block + kGuardBytes;
  session->regions.push_back({block + kGuardBytes, args->size, Access::kScratch});
  ++session->unfreed;
  return nullptr;
}

void check_guards() {
  const std::string untouched(kGuardBytes, '\xff');
  for (const auto& [data, bytes, access] : session->regions) {
    expect(access != Access::kScratch || (std::string(data - kGuardBytes, data) == untouched &&
                                          std::string(data + bytes, kGuardBytes) == untouched),
           "scratch memory was overrun");
  }
}

bool asks_for_metadata(const XLA_FFI_CallFrame& frame) {
  return frame.extension_start && frame.extension_start->type == XLA_FFI_Extension_Metadata;
}

// Runs a handler with the services that XLA has only on a GPU.
XLA_FFI_Error* serve(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  if (asks_for_metadata(*frame)) return handler(frame);
  Session own{&streams[controls.stream], {}, {}, {}, {}};
  session = &own;
  xla_api = frame->api;
  add_buffers(*frame);

  XLA_FFI_Api api = *xla_api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = session->stream;
    return nullptr;
  };
  api.XLA_FFI_DeviceMemory_Allocate = allocate;
  api.XLA_FFI_DeviceMemory_Free = [](XLA_FFI_DeviceMemory_Free_Args*) -> XLA_FFI_Error* {
    --session->unfreed;
    return nullptr;
  };
  frame->api = &api;
  XLA_FFI_Error* outcome = handler(frame);
  frame->api = xla_api;

  for (const auto& work : own.queue) {
    if (own.complaint.empty()) work();
  }
  check_guards();
  expect(own.unfreed == 0, "scratch memory was not freed");
  return own.complaint.empty() ? outcome : error("the test double objects: " + own.complaint);
}

const std::vector<jax_sla::NamedHandler>& handlers() {
  static const auto all = jax_sla::gpu::all_handlers();
  return all;
}

template <size_t... k>
XLA_FFI_Handler* served(size_t index, std::index_sequence<k...>) {
  XLA_FFI_Handler* const all[] = {
      [](XLA_FFI_CallFrame* frame) { return serve(handlers()[k].handler, frame); }...};
  return all[index];
}

}  // namespace

bool expect(bool holds, const std::string& otherwise) {
  if (!holds && session->complaint.empty()) session->complaint = otherwise;
  return holds;
}

bool is_sabotaged(const std::string& call) {
  const std::lock_guard lock(controls.mutex);
  if (controls.log.size() < 1 << 20) controls.log += call + "\n";
  return controls.calls_until_failure > 0 && --controls.calls_until_failure == 0;
}

void enqueue(Queue* stream, std::function<void()> work) {
  expect(stream == session->stream, "work is queued on a stream that is not XLA's");
  session->queue.push_back(std::move(work));
}

int current_device() { return controls.device; }
void note_launch(int blocks) { controls.most_blocks = std::max<int>(controls.most_blocks, blocks); }
void count_new_handle() { ++controls.handles; }
void count_live_objects(int change) { controls.live_objects += change; }
bool has_real_threads() { return controls.real_threads; }
bool corrupts_factors() { return controls.corrupts_factors; }
bool has_faults() { return controls.has_faults; }
const Properties& properties() { return device_properties; }
bool computes(int member, int count) {
  return !controls.ends_only || member == 0 || member == count - 1;
}

bool is_on_device(const void* data, size_t bytes, Access access) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  for (const Region& region : session->regions) {
    const auto first = reinterpret_cast<uintptr_t>(region.data);
    if (region.access >= access && start >= first && start - first <= region.bytes &&
        bytes <= region.bytes - (start - first)) {
      return true;
    }
  }
  return false;
}

void* host_routine(const std::string& name) { return controls.routines.at(name); }

#pragma GCC visibility push(default)
extern "C" {

const char* handler_name(size_t k) { return k < handlers().size() ? handlers()[k].name : nullptr; }
XLA_FFI_Handler* handler(size_t k) { return served(k, std::make_index_sequence<kMostHandlers>()); }
void provide_routine(const char* name, void* routine) { controls.routines[name] = routine; }
int handles_created() { return controls.handles; }
int most_blocks() { return controls.most_blocks; }
int live_objects() { return controls.live_objects; }
void use_real_threads(bool wanted) { controls.real_threads = wanted; }
void use_real_geometry(bool wanted) { device_properties = wanted ? kRealDevice : kSmallDevice; }

// Clears the log too. Calls count from 1, and with 0 none fails.
void configure(int failing_call, int device, int stream, bool ends_only, bool corrupts_factors,
               bool has_faults) {
  const std::lock_guard lock(controls.mutex);
  controls.log.clear();
  controls.most_blocks = 0;
  controls.calls_until_failure = failing_call;
  controls.device = device;
  controls.stream = stream;
  controls.ends_only = ends_only;
  controls.corrupts_factors = corrupts_factors;
  controls.has_faults = has_faults;
}

const char* logged_calls() {
  const std::lock_guard lock(controls.mutex);
  return (controls.copy_of_log = controls.log).c_str();
}

#if defined(JAX_SLA_ROCM)
const char* csrrf_obstacle() {
  static std::string answer;
  return (answer = jax_sla::gpu::csrrf_obstacle()).c_str();
}
#endif

// A handler that writes only its operand, if any, at the end of its result. The rest of that takes
// address space, but no memory.
XLA_FFI_Error* leave_untouched(XLA_FFI_CallFrame* frame) {
  if (asks_for_metadata(*frame)) return handlers()[0].handler(frame);
  if (frame->args.size == 1) {
    const auto& tail = *static_cast<XLA_FFI_Buffer*>(frame->args.args[0]);
    const auto& result = *static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0]);
    char* end = static_cast<char*>(result.data) + bytes_of(result);
    std::memcpy(end - bytes_of(tail), tail.data, bytes_of(tail));
  }
  return nullptr;
}
}
#pragma GCC visibility pop

}  // namespace doubles
