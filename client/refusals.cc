#include "client/refusals.h"

#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tensor/status.h"

namespace gradkv::client {
namespace {

constexpr std::string_view kUntrusted = "certificate verify failed";
constexpr std::string_view kWrongName = "is not in peer certificate";
constexpr std::string_view kNoTls = "wrong version number";
constexpr std::string_view kSetCertificate =
    "; set GRADKV_TLS_CERT and GRADKV_TLS_KEY, or tls_cert and tls_key";

bool Says(const absl::Status& status, std::string_view words) {
  return absl::StrContains(status.message(), words);
}

absl::Status TheDaemon(const Settings& settings, const auto&... trouble) {
  return absl::UnauthenticatedError(
      absl::StrCat("the daemon at ", settings.address.ToString(), " ", trouble...));
}

}  // namespace

absl::Status Refused(const Settings& settings, const absl::Status& refusal) {
  if (!absl::IsUnauthenticated(refusal)) {
    return WithContext(
        absl::StrCat("the daemon at ", settings.address.ToString(), " refused this client"),
        refusal);
  }
  if (Says(refusal, "certificate")) {
    return TheDaemon(settings, "needs a client certificate (", refusal.message(), ")",
                     kSetCertificate);
  }
  return TheDaemon(settings,
                   settings.credentials.token.empty() ? "needs a token" : "refused the token",
                   "; set GRADKV_TOKEN_FILE or token_file to a copy of the daemon's --token-file");
}

absl::Status CheckHandshake(const Settings& settings, const absl::Status& cause) {
  const Tls& tls = settings.credentials.tls;
  if (!tls.enabled()) return absl::OkStatus();
  if (Says(cause, kUntrusted)) {
    return TheDaemon(settings, "has a certificate that is not trusted (",
                     cause.message().substr(cause.message().find(kUntrusted)),
                     "); it must be valid today, and signed by the authority in GRADKV_TLS_CA or ",
                     "tls_ca");
  }
  if (Says(cause, kWrongName)) {
    return TheDaemon(settings, "has a certificate that is not for ",
                     tls.name.empty() ? settings.address.host : tls.name,
                     "; set GRADKV_TLS_NAME or tls_name to a name in it");
  }
  if (Says(cause, kNoTls)) {
    return TheDaemon(settings, "does not use TLS; start it with --tls-cert and --tls-key, or ",
                     "leave out this client's GRADKV_TLS_* and tls_* settings");
  }
  return absl::OkStatus();
}

bool SawCertificate(const absl::Status& cause) {
  return Says(cause, kUntrusted) || Says(cause, kWrongName);
}

bool IsHangUp(const absl::Status& cause) {
  return Says(cause, "failed to connect to all addresses") && !Says(cause, "to remote host");
}

absl::Status HungUp(const Settings& settings, const absl::Status& cause) {
  const Tls& tls = settings.credentials.tls;
  if (!tls.enabled()) {
    return TheDaemon(settings, "uses TLS; set GRADKV_TLS_CA or tls_ca to the authority that ",
                     "signed its certificate");
  }
  const std::string why = absl::StrCat(" (", cause.message(), ")");
  if (tls.cert.empty())
    return TheDaemon(settings, "needs a client certificate", why, kSetCertificate);
  return TheDaemon(
      settings, "refused the certificate in GRADKV_TLS_CERT or tls_cert", why, "; it must be ",
      "valid today, allow client authentication, and be signed by the daemon's ", "--tls-ca");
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

}  // namespace gradkv::client
