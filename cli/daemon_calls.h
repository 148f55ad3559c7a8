#ifndef GRADKV_CLI_DAEMON_CALLS_H_
#define GRADKV_CLI_DAEMON_CALLS_H_

// The calls to a daemon that need no session.

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gradkv::v1 {
class StatusReply;
}  // namespace gradkv::v1

namespace gradkv::cli {

struct Endpoint {
  std::string address;
  std::string token_file;  // Only for TCP.
  absl::Duration timeout = absl::Seconds(10);
};

absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint);
absl::Status DropJob(const Endpoint& endpoint, const std::string& job);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DAEMON_CALLS_H_
