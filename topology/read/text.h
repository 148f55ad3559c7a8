#ifndef GRADKV_TOPOLOGY_READ_TEXT_H_
#define GRADKV_TOPOLOGY_READ_TEXT_H_

// What the readers share.

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace gradkv {

absl::Status LineError(int line, std::string_view cause);

// The start of a user's text, in quotes and safe for a terminal.
std::string Quoted(std::string_view text);

absl::Status CheckGpuCount(int line, size_t count);

// Whether `amount` is 0, or a link count or speed in the allowed range, which AmountRange() words.
bool IsAmount(double amount);
std::string AmountRange();

// For the entry on `line`, from GPU `from` to GPU `to`, that differs from its mirror image.
absl::Status AsymmetryError(int line, int from, int to, std::string_view entry, int other_line,
                            std::string_view other_entry);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_TEXT_H_
