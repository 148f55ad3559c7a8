#ifndef GRADKV_DEVICE_HOST_DEVICE_H_
#define GRADKV_DEVICE_HOST_DEVICE_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "device/device.h"

namespace gradkv {

// For tests. It runs on a stream's thread before each copy and add. It may sleep, to shake out a
// missing wait, or return an error, which fails that operation.
using StreamHook = std::function<absl::Status()>;

// A device in host memory, each of whose streams is a thread. Each stream has its own copy of
// `hook`, so a seeded generator in there needs no lock.
std::unique_ptr<Device> MakeHostDevice(StreamHook hook = nullptr);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_HOST_DEVICE_H_
