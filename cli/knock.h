#ifndef GRADKV_CLI_KNOCK_H_
#define GRADKV_CLI_KNOCK_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/address.h"

namespace gradkv::cli {

// Whether anything takes a TCP connection there. It sends nothing. The timeout is for each of the
// host's addresses.
absl::Status Knock(const Address& address, absl::Duration timeout);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_KNOCK_H_
