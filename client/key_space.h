#ifndef GRADKV_CLIENT_KEY_SPACE_H_
#define GRADKV_CLIENT_KEY_SPACE_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/lanes.h"
#include "client/options.h"
#include "client/outcome.h"
#include "client/results.h"
#include "client/round.h"
#include "client/session.h"

namespace gradkv::client {

// The job's keys and tables as one client knows them, which lets it refuse a whole list before it
// sends any of it. Thread-safe. Must outlive the session's Close.
class KeySpace {
 public:
  using Keys = std::span<const Key>;

  // Whether a call suits the key with this index in its list.
  using Fits = absl::FunctionRef<absl::Status(size_t, const KeyFacts&)>;

  explicit KeySpace(Session& session) : session_(session) {}

  Lanes& lanes() { return lanes_; }

  // Asks the daemon, and brings what is known up to date.
  absl::StatusOr<std::vector<KeyInfo>> List();

  // That all keys exist and fit. Before it refuses it asks the daemon, since another client or a
  // Load may have made them.
  absl::Status Check(std::string_view call, Keys keys, Fits fits);

  // Takes the keys' turns if they pass Check.
  absl::StatusOr<std::vector<TurnPtr>> Enter(std::string_view call, Keys keys, Fits fits,
                                             bool deletes = false);

  void Send(Round round, const Done<>& done);

  // Sends a call that needs no turn, and fills its output.
  void SendRead(std::string_view call, const std::string& key, v1::Request request,
                Transfer transfer, const Done<>& done);

  // For one that has no output.
  void SendRead(std::string_view call, const std::string& key, v1::Request request,
                Session::OnAnswer on_answer, CallNotes notes = {});

 private:
  absl::Status CheckAgainstKnown(std::string_view call, Keys keys, Fits fits) const;

  Session& session_;
  Lanes lanes_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_KEY_SPACE_H_
