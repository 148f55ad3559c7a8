#ifndef GRADKV_CLI_TEXT_H_
#define GRADKV_CLI_TEXT_H_

// Numbers with units as people type and read them, and users' text made safe for a terminal.

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/printable.h"  // IWYU pragma: export

namespace gradkv::cli {

// Always decimal, so a leading zero changes nothing.
absl::StatusOr<int> ParseInteger(std::string_view text, int least, int most);

absl::StatusOr<size_t> ParseBytes(std::string_view text);            // "4096", "1.5GiB"
absl::StatusOr<double> ParseBitsPerSecond(std::string_view text);    // "400mbit", "10Gbps"
absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text);  // "0.5"

std::string FormatBytes(size_t bytes);
std::string FormatBitsPerSecond(double bits_per_second);
std::string FormatRoughSpeed(double bits_per_second);  // To three digits, for a measured one.

std::string AsJsonString(std::string_view text);  // Of what Printable makes of it, in quotes.

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_TEXT_H_
