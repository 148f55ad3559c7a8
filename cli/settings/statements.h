#ifndef GRADKV_CLI_SETTINGS_STATEMENTS_H_
#define GRADKV_CLI_SETTINGS_STATEMENTS_H_

// CLI11 reads TOML's keys and values, but it takes any line for a setting, joins a key that is set
// twice, and loses its way at a comment in an array. So it gets a file one statement at a time.

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradkv::cli {

struct Statement {
  int line = 0;
  std::string text;  // A table's header or KEY = VALUE, on one line and with no comment.
};

// No error quotes the file, which may be a token's that was named by mistake.
absl::StatusOr<std::vector<Statement>> ReadStatements(const std::string& path);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SETTINGS_STATEMENTS_H_
