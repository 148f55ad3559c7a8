#ifndef GRADKV_CLI_DAEMON_CALLS_H_
#define GRADKV_CLI_DAEMON_CALLS_H_

// The calls to a daemon that need no session. Their errors say what to do.

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/credentials.h"

namespace gradkv::v1 {
class ProbeReply;
class ProbeRequest;
class StatusReply;
class StatusRequest;
}  // namespace gradkv::v1

namespace gradkv::cli {

struct Endpoint {
  std::string address;
  CredentialFiles credentials;  // Only for TCP.
  absl::Duration timeout = absl::Seconds(10);
};

absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint);
absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint,
                                          const v1::StatusRequest& request);
absl::StatusOr<v1::ProbeReply> Probe(const Endpoint& endpoint, const v1::ProbeRequest& request);
absl::Status DropJob(const Endpoint& endpoint, const std::string& job);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DAEMON_CALLS_H_
