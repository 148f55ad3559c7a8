#ifndef GRADKV_CLIENT_SESSION_H_
#define GRADKV_CLIENT_SESSION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/call_once.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/descriptor_socket.h"
#include "client/hello.h"
#include "client/settings.h"
#include "client/stream.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/buffer.h"

namespace gradkv::client {

// A reply with its parts joined.
struct Answer {
  v1::Reply reply;
  absl::StatusOr<Buffer> segment = Buffer();  // The mapping of a host reply.segment().
};

// A request with nothing but its timeout, which CheckTimeout has passed.
v1::Request NewRequest(std::optional<absl::Duration> timeout = std::nullopt);

// One client's calls to its daemon, from Join to Close. Thread-safe.
class Session {
 public:
  using OnAnswer = absl::AnyInvocable<void(absl::StatusOr<Answer>) &&>;

  // Returns when the daemon has answered Join. The result must be closed.
  static absl::StatusOr<std::shared_ptr<Session>> Open(const Settings& settings);

  bool has_shared_memory() const { return has_shared_memory_; }

  // While this is held, also after Close, the daemon keeps the session's device memory and events.
  std::shared_ptr<const void> Tether() const { return tether_.lock(); }

  // Never blocks. `on_answer` runs once, on the stream's thread or before Send returns, and must
  // not wait for another call. `what` begins the error if the daemon cannot give one.
  void Send(v1::Request request, std::string what, OnAnswer on_answer);

  // Send, and wait.
  absl::StatusOr<Answer> Call(v1::Request request, std::string what);

  // What a call would fail with at once: the session is closed, or its daemon is lost.
  absl::Status CheckOpen(std::string_view what);

  // Returns the job's failure, when every `on_answer` has run. May be repeated.
  absl::Status Close();

 private:
  struct Pending {
    std::string what;
    OnAnswer on_answer;
  };

  Session(const Settings& settings, Greeting greeting,
          std::unique_ptr<DescriptorSocket> descriptors);

  void QueueFrames(v1::Request request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnReply(v1::Reply frame);
  void OnEnd(const std::string& cause);

  const std::string loss_;  // "rank 5 lost its daemon at ..."
  const bool has_shared_memory_;
  std::shared_ptr<DescriptorSocket> descriptors_;
  const std::weak_ptr<const void> tether_ = descriptors_;
  std::optional<v1::Reply> incomplete_;  // For the stream's thread alone.

  absl::once_flag close_once_;
  absl::Status close_status_;

  absl::Mutex mutex_;
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::btree_map<uint64_t, Pending> pending_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);

  Stream stream_;  // Last, because its thread uses the rest.
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SESSION_H_
