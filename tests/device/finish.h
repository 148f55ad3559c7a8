#ifndef GRADKV_TESTS_DEVICE_FINISH_H_
#define GRADKV_TESTS_DEVICE_FINISH_H_

#include <future>
#include <utility>

#include "absl/status/status.h"
#include "device/device.h"

namespace gradkv {

// Waits for the work queued so far.
inline absl::Status Finish(Stream& stream) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  stream.Notify([promise = std::move(promise)](absl::Status status) mutable {
    promise.set_value(std::move(status));
  });
  return future.get();
}

}  // namespace gradkv

#endif  // GRADKV_TESTS_DEVICE_FINISH_H_
