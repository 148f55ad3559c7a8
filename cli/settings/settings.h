#ifndef GRADKV_CLI_SETTINGS_SETTINGS_H_
#define GRADKV_CLI_SETTINGS_SETTINGS_H_

// Values for flags that come from the environment or a file. Here a flag's name has no "--".

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/settings/spelling.h"

namespace gradkv::cli {

struct Setting {
  std::string value;
  std::string origin;  // The variable's name or the file's path.
};

using Settings = std::map<std::string, Setting>;  // By flag.
using Catalog = std::map<std::string, Names>;     // The flags of each subcommand.

// A line of a TOML file. A table's header has no key.
struct FileEntry {
  std::string table;  // Empty at the top of the file.
  std::string key;
  std::vector<std::string> values;
};

// "log-level" gives "GRADKV_LOG_LEVEL".
std::string VariableFor(std::string_view flag);

// What `variables`, each NAME=VALUE, say for one subcommand. An empty one says nothing. A name that
// nothing reads is an error only if it is a near miss of one that this subcommand or a client
// reads, since the environment is shared with other programs.
absl::StatusOr<Settings> FromEnvironment(const Catalog& catalog, const std::string& subcommand,
                                         std::span<const std::string> variables);

// What a file says for one subcommand: its top-level keys, and over them the subcommand's table.
// Every key of the file must be a flag.
absl::StatusOr<Settings> FromFile(const Catalog& catalog, const std::string& subcommand,
                                  const std::string& path, std::span<const FileEntry> entries);

// Removes the settings that cannot go with a flag that is on the command line.
void SetAsideAlternatives(std::string_view flag, Settings& settings);

// Adds the origin of each setting that the message names as a flag.
std::string WithOrigins(std::string_view message, const Settings& settings);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SETTINGS_SETTINGS_H_
