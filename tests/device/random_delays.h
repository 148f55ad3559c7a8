#ifndef GRADKV_TESTS_DEVICE_RANDOM_DELAYS_H_
#define GRADKV_TESTS_DEVICE_RANDOM_DELAYS_H_

#include <random>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "device/host_device.h"

namespace gradkv {

// Holds up about a third of a stream's operations, so that streams overtake each other.
inline StreamHook RandomDelays(unsigned seed) {
  return [random = std::mt19937(seed)]() mutable {
    if (random() % 3 == 0) absl::SleepFor(absl::Microseconds(random() % 500));
    return absl::OkStatus();
  };
}

}  // namespace gradkv

#endif  // GRADKV_TESTS_DEVICE_RANDOM_DELAYS_H_
