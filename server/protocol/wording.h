#ifndef GRADKV_SERVER_PROTOCOL_WORDING_H_
#define GRADKV_SERVER_PROTOCOL_WORDING_H_

// Pieces of error messages.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "server/protocol/ids.h"
#include "tensor/status.h"  // IWYU pragma: export

namespace gradkv {

// A user's name in double quotes, with control characters escaped.
std::string Quote(std::string_view name);

// "rank 4, rank 5", cut short if there are many.
std::string ListRanks(std::span<const Rank> ranks);
inline constexpr size_t kRanksListed = 8;

std::string InSeconds(absl::Duration duration);  // "0.5 s"

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_WORDING_H_
