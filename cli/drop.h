#ifndef GRADKV_CLI_DROP_H_
#define GRADKV_CLI_DROP_H_

#include <string>

#include "absl/status/status.h"
#include "cli/daemon_calls.h"

namespace gradkv::cli {

absl::Status Drop(const Endpoint& endpoint, const std::string& job);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DROP_H_
