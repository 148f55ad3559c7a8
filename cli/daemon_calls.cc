#include "cli/daemon_calls.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/knock.h"
#include "cli/launch_folder.h"
#include "client/socket_owner.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/address.h"
#include "proto/channel.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr size_t kMostLaunchesListed = 3;

std::string NoDaemon(const Address& address, std::string_view cause) {
  std::vector<std::string> launches;
  if (address.is_unix()) launches = FindLaunchSockets();
  std::erase(launches, address.path);
  launches.resize(std::min(launches.size(), kMostLaunchesListed));
  return absl::StrCat("no daemon at ", address.ToString(), " (", cause,
                      "); start one with `gradkv serve`, or give --address",
                      launches.empty() ? "" : "; for that of a `gradkv launch`, give --socket ",
                      absl::StrJoin(launches, " or "));
}

// gRPC has the same code for a closed port and a failed handshake.
std::string WhyNotConnected(const Address& address, const Tls& tls, std::string_view cause) {
  if (address.is_unix()) {
    return NoDaemon(address, absl::StripAsciiWhitespace(cause.substr(cause.rfind(':') + 1)));
  }
  if (const absl::Status knock = Knock(address, absl::Seconds(1)); !knock.ok()) {
    return NoDaemon(address, knock.message());
  }
  if (!tls.enabled()) {
    return absl::StrCat(
        address.ToString(),
        " does not answer as a daemon without TLS; for one with TLS, give --tls-ca (", cause, ")");
  }
  return absl::StrCat("TLS with ", address.ToString(),
                      " failed; check that the daemon has --tls-cert, that --tls-ca signed it for ",
                      "the name \"", tls.name.empty() ? address.host : tls.name,
                      "\" (else give --tls-name), and whether it wants --tls-cert of its callers (",
                      cause, ")");
}

absl::Status Explain(const absl::Status& status, const Endpoint& endpoint) {
  const auto with = [&status](const auto&... text) {
    return absl::Status(status.code(), absl::StrCat(text...));
  };
  if (absl::IsDeadlineExceeded(status)) {
    return with("no answer from ", endpoint.address, " in ", endpoint.timeout);
  }
  if (!absl::IsUnauthenticated(status)) return status;
  const std::string& token_file = endpoint.credentials.token_file;
  if (!token_file.empty()) {
    return with("the daemon at ", endpoint.address, " refused the token in ", token_file, " (",
                status.message(), ")");
  }
  return with("the daemon at ", endpoint.address,
              " wants a token or a certificate; give --token-file, or --tls-cert and --tls-key (",
              status.message(), ")");
}

template <typename Request, typename Reply>
absl::StatusOr<Reply> Call(const Endpoint& endpoint,
                           grpc::Status (v1::Store::Stub::*method)(grpc::ClientContext*,
                                                                   const Request&, Reply*),
                           const Request& request) {
  GRADKV_ASSIGN_OR_RETURN(const Address address, Address::Parse(endpoint.address));
  Credentials credentials;
  if (!address.is_unix()) {
    GRADKV_ASSIGN_OR_RETURN(credentials, endpoint.credentials.Read());
  }
  const std::shared_ptr<grpc::Channel> channel =
      OpenChannel(address, credentials.tls, absl::InfiniteDuration());
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + endpoint.timeout));
  Introduce(context, credentials.token);
  v1::Store::Stub stub(channel);
  Reply reply;
  const absl::Status status = FromGrpc((stub.*method)(&context, request, &reply));
  GRADKV_RETURN_IF_ERROR(client::CheckOwner(address, client::WasAnswered(status)));
  if (status.ok()) return reply;
  if (absl::IsUnavailable(status) && channel->GetState(false) != GRPC_CHANNEL_READY) {
    return absl::UnavailableError(WhyNotConnected(address, credentials.tls, status.message()));
  }
  return Explain(status, endpoint);
}

}  // namespace

absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint) {
  return GetStatus(endpoint, v1::StatusRequest());
}

absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint,
                                          const v1::StatusRequest& request) {
  return Call(endpoint, &v1::Store::Stub::GetStatus, request);
}

absl::StatusOr<v1::ProbeReply> Probe(const Endpoint& endpoint, const v1::ProbeRequest& request) {
  return Call(endpoint, &v1::Store::Stub::Probe, request);
}

absl::Status DropJob(const Endpoint& endpoint, const std::string& job) {
  v1::DropJobRequest request;
  request.set_job(job);
  return Call(endpoint, &v1::Store::Stub::DropJob, request).status();
}

}  // namespace gradkv::cli
