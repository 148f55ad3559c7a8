#ifndef GRADKV_CLI_LAUNCH_POLL_UNTIL_H_
#define GRADKV_CLI_LAUNCH_POLL_UNTIL_H_

#include <poll.h>

#include <algorithm>
#include <span>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace gradkv::cli {

// True if one of the descriptors has an event by the deadline.
inline bool PollUntil(std::span<pollfd> watched, absl::Time deadline) {
  const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
  const bool endless = deadline == absl::InfiniteFuture();
  return ppoll(watched.data(), watched.size(), endless ? nullptr : &left, nullptr) > 0;
}

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_POLL_UNTIL_H_
