#ifndef GRADKV_CLI_LOGS_H_
#define GRADKV_CLI_LOGS_H_

// The form of a daemon's log. An entry is always one line, whatever its text holds.

#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace gradkv::cli {

struct LogOptions {
  std::string level = "info";  // By spdlog's name.
  bool json = false;
};

// Sends what this process logs, through spdlog or through Abseil as gRPC does, to stderr.
// gRPC's traces quote metadata, so the tokens are cut out of its entries. Call it once.
void LogToStderr(const LogOptions& options, std::vector<std::string> tokens);

// For the other subcommands, whose errors already say what gRPC would log. GRPC_VERBOSITY undoes
// it.
void SilenceLibraries();

// `source` is "gradkv", or "grpc" for gRPC and the libraries under it.
std::string JsonLogLine(absl::Time time, std::string_view level, std::string_view source,
                        std::string_view message);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LOGS_H_
