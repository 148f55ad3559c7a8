#include "client/hello.h"

#include <algorithm>
#include <memory>
#include <string>

#include "absl/time/clock.h"
#include "client/refusals.h"
#include "client/socket_owner.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/channel.h"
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

// A new channel tries at once, where a used one would be backing off.
std::shared_ptr<v1::Store::Stub> Dial(const Address& address, const Tls& tls) {
  return v1::Store::NewStub(OpenChannel(address, tls, absl::InfiniteDuration()));
}

// Tries TLS with no credentials, and sees whether a certificate comes back.
bool UsesTls(const Settings& settings, absl::Time deadline) {
  const Address& address = settings.address;
  if (address.is_unix()) return false;
  const std::string& name = settings.credentials.tls.name;
  const auto stub = Dial(address, {.name = name.empty() ? address.ToString() : name});
  const absl::Status status = Hello(*stub, "", deadline).status();
  return WasAnswered(status) || SawCertificate(status);
}

}  // namespace

absl::StatusOr<Greeting> AwaitDaemon(const Settings& settings, absl::Time deadline) {
  absl::Status last_cause;
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    // A proxy hangs up too, until the daemon behind it starts. So this comes before the attempt.
    const bool uses_tls = IsHangUp(last_cause) && UsesTls(settings, deadline);
    const auto stub = Dial(settings.address, settings.credentials.tls);
    const absl::StatusOr<absl::Duration> liveness =
        Hello(*stub, settings.credentials.token, deadline);
    const bool answered = WasAnswered(liveness.status());
    GRADKV_RETURN_IF_ERROR(CheckOwner(settings.address, answered));
    if (liveness.ok()) {
      return Greeting{*liveness, [stub, token = settings.credentials.token, limit = *liveness] {
                        const auto again = Hello(*stub, token, absl::Now() + limit);
                        return absl::IsDeadlineExceeded(again.status());
                      }};
    }
    if (answered) return Refused(settings, liveness.status());
    GRADKV_RETURN_IF_ERROR(CheckHandshake(settings, liveness.status()));
    if (uses_tls && IsHangUp(liveness.status())) return HungUp(settings, liveness.status());
    if (absl::IsUnavailable(liveness.status()) || last_cause.ok()) last_cause = liveness.status();
    absl::SleepFor(std::min(pause, deadline - absl::Now()));
    if (absl::Now() >= deadline) return NoDaemon(settings, last_cause);
  }
}

}  // namespace gradkv::client
