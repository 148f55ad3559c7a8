#ifndef GRADKV_SERVER_SEAT_H_
#define GRADKV_SERVER_SEAT_H_

#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/protocol/call.h"

namespace gradkv {

using Answer = absl::AnyInvocable<void(v1::Reply) &&>;

// What one worker's session has of its job, fixed or elastic, from its Join on. On the event loop.
// Whoever calls it keeps it alive until the call returns.
class Seat {
 public:
  virtual ~Seat() = default;

  // After the Join has succeeded. `answer` runs once, perhaps before this returns.
  virtual void Submit(Call call, Answer answer) = 0;

  // Also before the Join is answered, which it then may never be.
  virtual void OnLost(std::string_view why) = 0;

  // The worker has missed a call that the others count on.
  virtual void OnMissed(const absl::Status& cause) = 0;

  virtual absl::Status failure() const = 0;  // After which nothing is worth waiting for.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_SEAT_H_
