#ifndef GRADKV_CLIENT_CONNECTION_H_
#define GRADKV_CLIENT_CONNECTION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/call_once.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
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

  // The shared memory and the event that the request named were not used after all, so a result
  // is in the reply.
  bool detached = false;
};

// A request with nothing but its timeout, which CheckTimeout has passed.
v1::Request NewRequest(std::optional<absl::Duration> timeout = std::nullopt);

// What the calls of a closed client fail with.
absl::Status ClosedError();

// One stream of calls to the daemon, from Join to Close. Thread-safe.
class Connection {
 public:
  using OnAnswer = absl::AnyInvocable<void(absl::StatusOr<Answer>) &&>;

  // Returns when the daemon has answered Join. The result must be closed or cut. For an elastic job
  // it outlasts daemons that stop meanwhile.
  static absl::StatusOr<std::shared_ptr<Connection>> Open(const Settings& settings,
                                                          uint64_t rejoins = 0);

  uint64_t incarnation() const { return incarnation_; }

  // Whether an elastic job goes on without it: its stream broke, or it was dismissed. Inside an
  // `on_answer` this tells exactly whether that is why the call failed.
  bool dropped() const { return dropped_; }

  bool has_shared_memory() const { return has_shared_memory_; }

  // While this is held, also after Close, the daemon keeps the connection's device memory and
  // events.
  std::shared_ptr<const void> Tether() const { return tether_.lock(); }

  // Never blocks. `on_answer` runs once, on the stream's thread or before Send returns, and must
  // not wait for another call. `what` begins the error if the daemon cannot give one.
  void Send(v1::Request request, std::string what, OnAnswer on_answer);

  // Send, and wait.
  absl::StatusOr<Answer> Call(v1::Request request, std::string what);

  // What a call would fail with at once: the connection is closed, or its daemon is lost.
  absl::Status Refusal() const;

  // Returns the job's failure, when every `on_answer` has run. May be repeated.
  absl::Status Close();

  // Ends it without Close, and returns when every `on_answer` has run. Not for the stream's thread.
  void Cut();

 private:
  struct Pending {
    std::string what;
    OnAnswer on_answer;
    v1::Request::CallCase kind;
  };

  Connection(const Settings& settings, Greeting greeting,
             std::unique_ptr<DescriptorSocket> descriptors);

  // Sets `passing` if the failure is that of a daemon on its way out.
  static absl::StatusOr<std::shared_ptr<Connection>> TryToJoin(const Settings& settings,
                                                               uint64_t rejoins,
                                                               absl::Time deadline, bool& passing);

  void QueueFrames(v1::Request request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnReply(v1::Reply frame);
  absl::Status GoDirect();
  void OnEnd(const absl::Status& cause);
  void Shut();

  const std::string loss_;  // "rank 5 lost its daemon at ..."
  const bool elastic_;
  const bool has_shared_memory_;
  std::shared_ptr<DescriptorSocket> descriptors_;
  const std::weak_ptr<const void> tether_ = descriptors_;
  uint64_t incarnation_ = 0;
  std::atomic<bool> dropped_ = false;

  // For the stream's thread alone.
  std::optional<v1::Reply> incomplete_;
  bool heard_ = false;
  bool answered_last_ = false;  // So the stream's end is no loss.

  absl::once_flag close_once_;
  absl::Status close_status_;

  mutable absl::Mutex mutex_;
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::btree_map<uint64_t, Pending> pending_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);

  Stream stream_;  // Last, because its thread uses the rest.
};

// Waits for the answer that `send` arranges.
absl::StatusOr<Answer> AwaitAnswer(absl::FunctionRef<void(Connection::OnAnswer)> send);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_CONNECTION_H_
