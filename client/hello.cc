#include "client/hello.h"

#include <algorithm>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/arguments.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/channel.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(5);
constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

// Returns the daemon's liveness timeout.
absl::StatusOr<absl::Duration> Hello(v1::Store::Stub& stub, const std::string& token,
                                     absl::Time deadline) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(deadline));
  Introduce(context, token);
  v1::HelloReply reply;
  GRADKV_RETURN_IF_ERROR(FromGrpc(stub.Hello(&context, {}, &reply)));
  const double seconds = reply.liveness_seconds();
  return seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration();
}

absl::Status Refused(const Settings& settings, const absl::Status& refusal) {
  const std::string daemon = absl::StrCat("the daemon at ", settings.address.ToString());
  if (!absl::IsUnauthenticated(refusal))
    return WithContext(daemon + " refused this client", refusal);
  return absl::UnauthenticatedError(absl::StrCat(
      daemon, settings.credentials.token.empty() ? " needs a token" : " refused the token",
      "; set GRADKV_TOKEN_FILE or token_file to a copy of the daemon's --token-file"));
}

absl::Status NoDaemon(const Settings& settings, const absl::Status& last_cause) {
  const Address& address = settings.address;
  std::string flags;
  if (!address.is_unix()) {
    flags = absl::StrCat(" --listen ", address.ToString(), " --token-file FILE");
  } else if (address.path != DefaultSocketPath()) {
    flags = absl::StrCat(" --socket ", address.path);
  }
  return absl::UnavailableError(absl::StrCat(
      "no daemon answered at ", address.ToString(), " in ", absl::ToDoubleSeconds(settings.timeout),
      " s (", last_cause.message(), "); start one with `gradkv serve", flags,
      "`, or run this program under `gradkv launch`"));
}

}  // namespace

absl::StatusOr<Greeting> AwaitDaemon(const Settings& settings, absl::Time deadline) {
  absl::Status last_cause;
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    // A new channel tries at once, where a used one would be backing off.
    const std::shared_ptr<v1::Store::Stub> stub = v1::Store::NewStub(
        OpenChannel(settings.address, settings.credentials.tls, absl::InfiniteDuration()));
    const absl::StatusOr<absl::Duration> liveness =
        Hello(*stub, settings.credentials.token, deadline);
    // After the attempt, since the folder may have appeared during it.
    if (settings.address.path == DefaultSocketPath()) {
      GRADKV_RETURN_IF_ERROR(CheckSocketFolder(settings.address.path));
    }
    if (liveness.ok()) {
      return Greeting{*liveness, [stub, token = settings.credentials.token, limit = *liveness] {
                        const auto again = Hello(*stub, token, absl::Now() + limit);
                        return absl::IsDeadlineExceeded(again.status());
                      }};
    }
    const bool ran_out = absl::IsDeadlineExceeded(liveness.status());
    if (!ran_out && !absl::IsUnavailable(liveness.status())) {
      return Refused(settings, liveness.status());
    }
    if (!ran_out || last_cause.ok()) last_cause = liveness.status();
    absl::SleepFor(std::min(pause, deadline - absl::Now()));
    if (absl::Now() >= deadline) return NoDaemon(settings, last_cause);
  }
}

}  // namespace gradkv::client
