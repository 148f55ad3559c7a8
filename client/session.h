#ifndef GRADKV_CLIENT_SESSION_H_
#define GRADKV_CLIENT_SESSION_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/connection.h"
#include "client/settings.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::client {

// What a request does not say, and is needed to send it on another connection.
struct CallNotes {
  std::shared_ptr<Connection> lender;  // Whose segments and events it names, if any.
  std::span<const std::byte> input;    // What its `input` names, if that is on the host.
  bool asynchronous = false;           // Its key is.
};

// One client's calls, from Connect to Close. In a fixed job they have one connection, and in an
// elastic job as many as it takes. Thread-safe.
class Session {
 public:
  using OnAnswer = Connection::OnAnswer;

  // Returns when the daemon has answered Join. The result must be closed.
  static absl::StatusOr<std::shared_ptr<Session>> Open(const Settings& settings);

  virtual ~Session() = default;

  virtual bool elastic() const = 0;

  // The latest one, for making shared memory on.
  virtual std::shared_ptr<Connection> connection() const = 0;

  // As in Connection, but `on_answer` may run on any thread.
  virtual void Send(v1::Request request, std::string what, CallNotes notes, OnAnswer on_answer) = 0;
  absl::StatusOr<Answer> Call(v1::Request request, std::string what);

  // What a call would fail with at once: the session is closed, or its daemon is lost for good.
  virtual absl::Status CheckOpen(std::string_view what) const = 0;

  // Returns the job's failure, when every `on_answer` has run. May be repeated. If the worker is
  // `unfinished`, an elastic job takes it for lost.
  virtual absl::Status Close(bool unfinished) = 0;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SESSION_H_
