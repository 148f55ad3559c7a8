#include "examples/digits/digits.h"

#include <cerrno>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"

namespace digits {

absl::StatusOr<Dataset> ReadDataset(const std::string& path) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path);
  Dataset dataset;
  int number = 1;
  for (std::string line; std::getline(file, line); ++number) {
    std::istringstream words(line);
    Sample sample;
    words >> sample.label;
    for (float& pixel : sample.pixels) {
      words >> pixel;
      pixel /= 16;
    }
    if (!words || sample.label < 0 || sample.label >= kClasses) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ", line ", number, ": expected a digit and ", kPixels, " pixels"));
    }
    (number % 5 == 0 ? dataset.held_out : dataset.train).push_back(sample);
  }
  if (dataset.held_out.empty()) return absl::InvalidArgumentError(path + " has too few samples");
  return dataset;
}

}  // namespace digits
