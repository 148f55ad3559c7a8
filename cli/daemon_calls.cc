#include "cli/daemon_calls.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/address.h"
#include "proto/channel.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

absl::Status Explain(const absl::Status& status, const Endpoint& endpoint, bool connected) {
  const auto with = [&status](const auto&... text) {
    return absl::Status(status.code(), absl::StrCat(text...));
  };
  if (absl::IsDeadlineExceeded(status)) {
    return with("no answer from ", endpoint.address, " in ", endpoint.timeout);
  }
  if (absl::IsUnavailable(status) && !connected) {
    return with("no daemon at ", endpoint.address,
                "; start one with `gradkv serve`, or give --address (", status.message(), ")");
  }
  if (absl::IsUnauthenticated(status)) {
    return endpoint.token_file.empty()
               ? with("the daemon at ", endpoint.address, " wants a token; give --token-file")
               : with("the daemon at ", endpoint.address, " refused the token in ",
                      endpoint.token_file);
  }
  return status;
}

template <typename Request, typename Reply>
absl::StatusOr<Reply> Call(const Endpoint& endpoint,
                           grpc::Status (v1::Store::Stub::*method)(grpc::ClientContext*,
                                                                   const Request&, Reply*),
                           const Request& request) {
  GRADKV_ASSIGN_OR_RETURN(const Address address, Address::Parse(endpoint.address));
  const std::shared_ptr<grpc::Channel> channel = OpenChannel(address, {}, absl::InfiniteDuration());
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + endpoint.timeout));
  std::string token;
  if (!address.is_unix() && !endpoint.token_file.empty()) {
    GRADKV_ASSIGN_OR_RETURN(token, ReadToken(endpoint.token_file));
  }
  Introduce(context, token);
  v1::Store::Stub stub(channel);
  Reply reply;
  const absl::Status status = FromGrpc((stub.*method)(&context, request, &reply));
  if (status.ok()) return reply;
  return Explain(status, endpoint, channel->GetState(false) == GRPC_CHANNEL_READY);
}

}  // namespace

absl::StatusOr<v1::StatusReply> GetStatus(const Endpoint& endpoint) {
  return Call(endpoint, &v1::Store::Stub::GetStatus, v1::StatusRequest());
}

absl::Status DropJob(const Endpoint& endpoint, const std::string& job) {
  v1::DropJobRequest request;
  request.set_job(job);
  return Call(endpoint, &v1::Store::Stub::DropJob, request).status();
}

}  // namespace gradkv::cli
