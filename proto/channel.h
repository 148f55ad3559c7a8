#ifndef GRADKV_PROTO_CHANNEL_H_
#define GRADKV_PROTO_CHANNEL_H_

// The gRPC settings that both ends of a connection rely on.

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/address.h"
#include "proto/credentials.h"

namespace gradkv {

inline constexpr char kTokenHeader[] = "authorization";
inline constexpr char kTokenPrefix[] = "Bearer ";
inline constexpr char kProtocolHeader[] = "gradkv-protocol";

// Channel arguments that drop a connection whose other end has been silent for `liveness`.
std::vector<std::pair<std::string, int>> KeepaliveArguments(absl::Duration liveness);

// A channel with a connection of its own. Without `pings` it gives up only when TCP has made no
// progress for `liveness`, and with an infinite one never. A Unix socket has no TLS.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, const Tls& tls,
                                           absl::Duration liveness, bool pings = true);

// States the versions of the protocol that this program speaks, and the token unless it is empty.
void Introduce(grpc::ClientContext& context, std::string_view token);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace gradkv

#endif  // GRADKV_PROTO_CHANNEL_H_
