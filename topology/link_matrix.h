#ifndef GRADKV_TOPOLOGY_LINK_MATRIX_H_
#define GRADKV_TOPOLOGY_LINK_MATRIX_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace gradkv {

// The width of the direct link, such as the NVLink count, between each pair of a host's GPUs.
// docs/topology.md describes the text.
class LinkMatrix {
 public:
  static constexpr size_t kMaxGpus = 128;
  static constexpr size_t kMaxTextBytes = size_t{1} << 20;

  // InvalidArgument, with the line and the cause, for anything but a symmetric matrix.
  static absl::StatusOr<LinkMatrix> Parse(std::string_view text);

  // Parse() for a file. Errors name it.
  static absl::StatusOr<LinkMatrix> Read(const std::string& path);

  int size() const { return static_cast<int>(widths_.size()); }  // At least 1.

  // 0 where there is no direct link, and on the diagonal.
  double width(int a, int b) const { return widths_[a][b]; }

  bool operator==(const LinkMatrix&) const = default;

 private:
  explicit LinkMatrix(std::vector<std::vector<double>> widths) : widths_(std::move(widths)) {}

  std::vector<std::vector<double>> widths_;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_LINK_MATRIX_H_
