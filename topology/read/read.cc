#include "topology/read/read.h"

#include <cerrno>
#include <cstdio>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "topology/read/link_matrix.h"
#include "topology/read/nccl_xml.h"
#include "topology/read/nvidia_smi.h"

namespace gradkv {

absl::StatusOr<Hardware> ParseTopology(std::string_view text) {
  if (text.size() > kMaxTopologyBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a topology may not be over the limit of ", kMaxTopologyBytes >> 20, " MiB"));
  }
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError("the topology is not plain text; save it as UTF-8");
  }
  const std::string plain =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\uFEFF", ""}, {"\u00A0", " "}});
  if (absl::StrContains(plain, "<system") || plain.starts_with("<?xml")) return ParseNcclXml(plain);
  return LooksLikeNvidiaSmi(plain) ? ParseNvidiaSmi(plain) : ParseLinkMatrix(plain);
}

absl::StatusOr<Hardware> ReadTopology(const std::string& path) {
  const std::string name = path == "-" ? "standard input" : path;
  std::string text(kMaxTopologyBytes + 1, '\0');
  std::FILE* const file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  if (file != nullptr) text.resize(std::fread(text.data(), 1, text.size(), file));
  const int error = file == nullptr || std::ferror(file) != 0 ? errno : 0;
  if (file != nullptr && file != stdin) std::fclose(file);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", name));
  absl::StatusOr<Hardware> hardware = ParseTopology(text);
  if (hardware.ok()) return hardware;
  return absl::InvalidArgumentError(absl::StrCat(name, ": ", hardware.status().message()));
}

}  // namespace gradkv
