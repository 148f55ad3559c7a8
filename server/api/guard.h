#ifndef GRADKV_SERVER_API_GUARD_H_
#define GRADKV_SERVER_API_GUARD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradkv {

enum class Access : uint8_t { kRead, kFull };

// What comes with an RPC, and with its connection.
struct Caller {
  bool local = false;      // On the Unix socket, which has checked its user.
  bool certified = false;  // TLS has verified its certificate.
  std::optional<std::string_view> authorization;
  std::optional<std::string_view> protocol;
};

// Decides who may do what. With neither a token nor `wants_certificate`, anyone may do anything.
struct Guard {
  // The errors that the head of gradkv.proto lists.
  absl::StatusOr<Access> Admit(const Caller& caller, Access needed) const;

  bool Knows(std::string_view secret) const;  // It is either token.

  std::string token;
  std::string read_token;
  bool wants_certificate = false;
};

absl::Status OnlyReads();  // For a caller with Access::kRead that wants more.

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_GUARD_H_
