#include "proto/read_file.h"

#include <cerrno>
#include <fstream>

#include "absl/strings/str_cat.h"

namespace gradkv {

absl::StatusOr<std::string> ReadAtMost(size_t bytes, const std::string& path,
                                       std::string_view name) {
  std::string text(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(bytes));
  if (!file.is_open() || file.bad()) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", name));
  }
  return text.substr(0, file.gcount());
}

}  // namespace gradkv
