#ifndef GRADKV_CLI_SUBCOMMANDS_H_
#define GRADKV_CLI_SUBCOMMANDS_H_

// The flags of every subcommand. CLI11 is slow to compile, so only this and main.cc include it.

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/settings/settings.h"

namespace gradkv::cli {

struct Subcommand {
  CLI::App* app;

  // Takes the flags that were not on the command line, and returns the exit code.
  std::function<absl::StatusOr<int>(const Settings& inherited)> run;
};

// `command` is the one for the workers of `launch`.
std::vector<Subcommand> AddSubcommands(CLI::App& program, const std::vector<std::string>& command);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SUBCOMMANDS_H_
