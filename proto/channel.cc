#include "proto/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/version.h"

namespace gradkv {
namespace {

// This, not the keepalive timeout, is what times a ping. It has no name in the headers.
constexpr char kPingTimeout[] = "grpc.http2.ping_timeout_ms";

// gRPC reads a socket's path as part of a URI.
std::string UnixUri(std::string_view path) {
  std::string uri = "unix:";
  for (const char c : path) {
    // Two slashes at the start would begin an authority.
    const bool plain = absl::ascii_isalnum(c) || (c == '/' && !uri.ends_with('/'));
    uri += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<unsigned char>(c));
  }
  return uri;
}

}  // namespace

std::vector<std::pair<std::string, int>> KeepaliveArguments(absl::Duration liveness) {
  const int quarter = static_cast<int>(absl::ToInt64Milliseconds(liveness / 4));
  return {
      {GRPC_ARG_KEEPALIVE_TIME_MS, quarter},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3 * quarter},
      {kPingTimeout, 3 * quarter},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
  };
}

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, const Tls& tls,
                                           absl::Duration liveness, bool pings) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // With retries on, gRPC would keep what was written until the other end answers.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetMaxReceiveMessageSize(-1);
  if (liveness != absl::InfiniteDuration()) {
    for (auto [name, value] : KeepaliveArguments(liveness)) {
      // gRPC makes the keepalive timeout the socket's TCP_USER_TIMEOUT, so an untimed ping still
      // finds a broken path. It is sent only if the server's own, which come sooner, have stopped.
      if (!pings && name == GRPC_ARG_KEEPALIVE_TIME_MS) value *= 2;
      if (!pings && name == kPingTimeout) value = INT_MAX - 1;
      arguments.SetInt(name, value);
    }
    // Despite its name, this is the time that one attempt to connect may take.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                     static_cast<int>(absl::ToInt64Milliseconds(liveness)));
  }
  // The scheme is spelt out, or a host named "dns" or "xds" would be taken for one.
  const std::string target =
      address.is_unix() ? UnixUri(address.path) : "dns:///" + address.ToString();
  if (address.is_unix() || !tls.enabled()) {
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  }
  // The authority is the name that the server's certificate is checked against.
  if (!tls.name.empty()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, tls.name);
  return grpc::CreateCustomChannel(target, grpc::SslCredentials({tls.ca, tls.key, tls.cert}),
                                   arguments);
}

void Introduce(grpc::ClientContext& context, std::string_view token) {
  context.AddMetadata(kProtocolHeader, absl::StrCat(kOldestProtocol, "-", kProtocol));
  if (!token.empty()) context.AddMetadata(kTokenHeader, absl::StrCat(kTokenPrefix, token));
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace gradkv
