#ifndef GRADKV_CLIENT_HELLO_H_
#define GRADKV_CLIENT_HELLO_H_

#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/settings.h"

namespace gradkv::client {

struct Greeting {
  absl::Duration liveness;

  // Greets the daemon again, on a connection that carries nothing else, and says whether it stayed
  // silent for `liveness`.
  std::function<bool()> is_silent;
};

// Waits for the daemon to start. A refusal fails at once.
absl::StatusOr<Greeting> AwaitDaemon(const Settings& settings, absl::Time deadline);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_HELLO_H_
