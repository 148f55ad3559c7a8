#ifndef GRADKV_CLIENT_KEY_CALLS_H_
#define GRADKV_CLIENT_KEY_CALLS_H_

#include <optional>
#include <span>

#include "absl/status/status.h"
#include "client/key_space.h"
#include "client/options.h"
#include "client/outcome.h"
#include "client/places.h"
#include "client/results.h"
#include "client/session.h"

namespace gradkv::client {

// The calls of Client on dense keys, and those that tables share with them. Thread-safe.
class KeyCalls {
 public:
  using Keys = KeySpace::Keys;
  using Inputs = std::span<const ConstTensorView>;
  using Outputs = std::span<const TensorView>;

  KeyCalls(Session& session, Places& places, KeySpace& space)
      : session_(session), places_(places), space_(space) {}

  absl::Status Init(Keys keys, Inputs values, const InitOptions& options, Done<> done);

  // With `outs`, a PushPull.
  absl::Status Push(Keys keys, Inputs xs, std::optional<Outputs> outs, const PushOptions& options,
                    Done<> done);

  absl::Status Pull(Keys keys, Outputs outs, const CallOptions& options, Done<> done);
  absl::Status Pull(const Key& key, const CallOptions& options, Done<Tensor> done);
  absl::Status Delete(Keys keys, const CallOptions& options, Done<> done);
  absl::Status SetOptimizer(Keys keys, const Optimizer& optimizer, Done<> done);
  absl::Status Snapshot(Keys keys, const SnapshotOptions& options, Done<KeySnapshot> done);

 private:
  Session& session_;
  Places& places_;
  KeySpace& space_;
};

// Fills in what all kinds of push have in common.
void SetPush(const Key& key, const PushOptions& options, v1::Push& push);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_KEY_CALLS_H_
