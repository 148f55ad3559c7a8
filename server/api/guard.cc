#include "server/api/guard.h"

#include <openssl/crypto.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/channel.h"
#include "proto/version.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// Takes as long wherever the first difference is.
bool IsSecret(std::string_view given, std::string_view secret) {
  return !secret.empty() && given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

absl::StatusOr<Access> Identify(const Guard& guard, const Caller& caller) {
  if (caller.local || (guard.token.empty() && !guard.wants_certificate)) return Access::kFull;
  std::string_view given = caller.authorization.value_or("");
  if (absl::ConsumePrefix(&given, kTokenPrefix)) {
    if (IsSecret(given, guard.token)) return Access::kFull;
    if (IsSecret(given, guard.read_token)) return Access::kRead;
  }
  if (guard.wants_certificate) {
    if (caller.certified) return Access::kFull;
    return absl::UnauthenticatedError(
        absl::StrCat("the daemon wants a client certificate, and none was given",
                     caller.authorization ? "; the token is not the daemon's" : ""));
  }
  return absl::UnauthenticatedError(caller.authorization
                                        ? "the token is not the daemon's"
                                        : "the daemon wants a token, and none was given");
}

absl::Status CheckProtocol(std::string_view spoken) {
  const std::pair<std::string_view, std::string_view> ends =
      absl::StrSplit(spoken, absl::MaxSplits('-', 1));
  uint32_t oldest = 0;
  uint32_t newest = 0;
  if (!absl::SimpleAtoi(ends.first, &oldest) || !absl::SimpleAtoi(ends.second, &newest) ||
      oldest > newest) {
    return absl::InvalidArgumentError(
        absl::StrCat(kProtocolHeader, " must be OLDEST-NEWEST, such as 1-", kProtocol));
  }
  if (std::cmp_less_equal(oldest, kProtocol) && std::cmp_greater_equal(newest, kOldestProtocol)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the caller speaks protocol ", oldest, "-", newest, ", but this daemon (gradkv ",
                   kVersion, ") speaks ", kOldestProtocol, "-", kProtocol, "; upgrade the ",
                   oldest > kProtocol ? "daemon" : "caller"));
}

}  // namespace

absl::StatusOr<Access> Guard::Admit(const Caller& caller, Access needed) const {
  GRADKV_ASSIGN_OR_RETURN(const Access access, Identify(*this, caller));
  if (caller.protocol) GRADKV_RETURN_IF_ERROR(CheckProtocol(*caller.protocol));
  if (access < needed) return OnlyReads();
  return access;
}

bool Guard::Knows(std::string_view secret) const {
  return IsSecret(secret, token) || IsSecret(secret, read_token);
}

absl::Status OnlyReads() {
  return absl::PermissionDeniedError(
      "the token is the daemon's read-only one, which is for listing and pulling without a rank");
}

}  // namespace gradkv
