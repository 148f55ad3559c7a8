#ifndef GRADKV_CLI_DAEMON_FLAGS_H_
#define GRADKV_CLI_DAEMON_FLAGS_H_

// The flags of `gradkv serve`, which `gradkv launch` takes too and passes on.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/logs.h"
#include "server/config.h"
#include "topology/hardware.h"
#include "topology/model.h"

namespace gradkv::cli {

// The flags that were given, as typed: {"--threads", "4"}. A switch has an empty value.
using DaemonArguments = std::map<std::string, std::string>;

struct DaemonSettings {
  Config config;
  std::optional<Hardware> hardware;  // With `overrides`, it makes the topology in `config`.
  Overrides overrides;
  LogOptions log;
};

struct DaemonFlag {
  std::string name;
  std::string value_name;  // Empty for a switch.
  std::string help;
  std::function<absl::Status(const std::string& value, DaemonSettings& settings)> apply;
};

std::vector<DaemonFlag> DaemonFlags();

// Reads the files that the flags name. An error names its flag.
absl::StatusOr<DaemonSettings> ParseDaemonArguments(const DaemonArguments& arguments);

// As `gradkv serve` takes them.
std::vector<std::string> ToWords(const DaemonArguments& arguments);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DAEMON_FLAGS_H_
