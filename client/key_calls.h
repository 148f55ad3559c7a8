#ifndef GRADKV_CLIENT_KEY_CALLS_H_
#define GRADKV_CLIENT_KEY_CALLS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/client.h"
#include "client/lanes.h"
#include "client/outcome.h"
#include "client/round.h"
#include "client/session.h"
#include "client/shared_memory.h"

namespace gradkv::client {

// The calls of Client on keys. Thread-safe. Must outlive the session's Close.
class KeyCalls {
 public:
  using Keys = std::span<const Key>;
  using Inputs = std::span<const ConstTensorView>;
  using Outputs = std::span<const TensorView>;

  KeyCalls(Session& session, SharedMemory& memory) : session_(session), memory_(memory) {}

  absl::Status Init(Keys keys, Inputs values, const InitOptions& options, Done<> done);

  // With `outs`, a PushPull.
  absl::Status Push(Keys keys, Inputs xs, std::optional<Outputs> outs, const PushOptions& options,
                    Done<> done);

  absl::Status Pull(Keys keys, Outputs outs, const CallOptions& options, Done<> done);
  absl::Status Pull(const Key& key, const CallOptions& options, Done<Tensor> done);
  absl::Status Delete(Keys keys, const CallOptions& options, Done<> done);
  absl::Status List(Done<std::vector<KeyInfo>> done);

  void DropSlots() { lanes_.DropSlots(); }

 private:
  // Takes the keys' turns if they all exist, and have the specs of `xs` unless that is empty.
  absl::StatusOr<std::vector<TurnPtr>> EnterExisting(std::string_view call, Keys keys, Inputs xs,
                                                     bool deletes);
  absl::Status CheckAgainstKnown(std::string_view call, Keys keys, Inputs xs) const;

  void Send(Round round, const Done<>& done);
  void SendPull(const std::string& key, const TensorView& out, const CallOptions& options,
                const Done<>& done);

  Session& session_;
  SharedMemory& memory_;
  Lanes lanes_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_KEY_CALLS_H_
