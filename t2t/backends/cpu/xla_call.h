// A kernel as XLA calls it. This is XLA's C interface: its C++ one takes ten seconds to compile.
#pragma once
#include <sched.h>

#include <atomic>
#include <memory>

#include "xla/ffi/api/c_api.h"

// Some arrays in, one of floats out, and one attribute: how many threads to use.
struct Call {
  XLA_FFI_CallFrame* frame;

  XLA_FFI_Buffer* buffer(int argument) const { return (XLA_FFI_Buffer*)frame->args.args[argument]; }
  int64_t size(int argument, int axis) const { return buffer(argument)->dims[axis]; }
  int64_t result_size(int axis) const { return ((XLA_FFI_Buffer*)frame->rets.rets[0])->dims[axis]; }
  float* result() const { return (float*)((XLA_FFI_Buffer*)frame->rets.rets[0])->data; }

  template <typename Number = float>
  const Number* array(int argument) const {
    return (const Number*)buffer(argument)->data;
  }

  // task(0) to task(count - 1). This thread works too, and never waits for a helper to wake.
  template <typename Task>
  void share(int64_t count, const Task& task) const {
    struct Counts {
      std::atomic<int64_t> taken{0}, done{0};
    };
    auto counts = std::make_shared<Counts>();
    auto work = [counts, count, &task] {
      for (int64_t i; (i = counts->taken++) < count; counts->done++) task(i);
    };
    using Work = decltype(work);
    auto help = [](void* pointer) { (*std::unique_ptr<Work>((Work*)pointer))(); };
    const int64_t threads = *(int64_t*)((XLA_FFI_Scalar*)frame->attrs.attrs[0])->value;
    for (int64_t i = 1; i < threads && i < count; i++) {
      XLA_FFI_ThreadPool_Schedule_Args helper = {XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
                                                 nullptr, frame->ctx, help, new Work(work)};
      if (XLA_FFI_Error* error = frame->api->XLA_FFI_ThreadPool_Schedule(&helper)) {
        XLA_FFI_Error_Destroy_Args destroy_args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, 0, error};
        frame->api->XLA_FFI_Error_Destroy(&destroy_args);
        help(helper.data);
      }
    }
    work();
    while (counts->done < count) sched_yield();
  }
};

inline XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(Call)) {
  auto* extension = frame->extension_start;  // The name of its type differs between releases.
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)extension)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, 0, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
  } else {
    kernel({frame});
  }
  return nullptr;
}

#define KERNEL(name)                                                                          \
  static void name(Call call);                                                                \
  extern "C" XLA_FFI_Error* t2t_##name(XLA_FFI_CallFrame* frame) { return handle(frame, name); } \
  static void name(Call call)
