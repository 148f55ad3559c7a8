#ifndef GRADKV_EXAMPLES_DIGITS_DIGITS_H_
#define GRADKV_EXAMPLES_DIGITS_DIGITS_H_

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace digits {

inline constexpr int kPixels = 8 * 8;
inline constexpr int kClasses = 10;

struct Sample {
  int label = 0;
  std::array<float, kPixels> pixels{};  // From 0 to 1.
};

struct Dataset {
  std::vector<Sample> train;
  std::vector<Sample> held_out;  // Every fifth sample.
};

// Reads what export_digits.py prints.
absl::StatusOr<Dataset> ReadDataset(const std::string& path);

}  // namespace digits

#endif  // GRADKV_EXAMPLES_DIGITS_DIGITS_H_
