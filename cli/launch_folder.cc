#include "cli/launch_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace gradkv::cli {
namespace {

constexpr char kFolderPrefix[] = "gradkv-";

// A socket's whole path must fit in about 100 bytes.
constexpr size_t kLongestTemporaryRoot = 72;

std::string TemporaryRoot() {
  const char* variable = std::getenv("TMPDIR");
  const std::string root = variable == nullptr ? "" : variable;
  return root.starts_with('/') && root.size() <= kLongestTemporaryRoot ? root : "/tmp";
}

}  // namespace

absl::StatusOr<std::filesystem::path> MakeLaunchFolder() {
  const std::string root = TemporaryRoot();
  std::string path = absl::StrCat(root, "/", kFolderPrefix, "XXXXXX");
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, "cannot make a temporary folder in " + root);
  }
  return path;
}

std::string LaunchSocket(const std::filesystem::path& folder, size_t host) {
  return folder / absl::StrCat(host, ".sock");
}

std::vector<std::string> FindLaunchSockets() {
  std::vector<std::string> sockets;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(TemporaryRoot(), error)) {
    if (!entry.path().filename().native().starts_with(kFolderPrefix)) continue;
    const std::string path = LaunchSocket(entry.path(), 0);
    struct stat info{};
    if (lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode) && info.st_uid == geteuid()) {
      sockets.push_back(path);
    }
  }
  std::ranges::sort(sockets);
  return sockets;
}

}  // namespace gradkv::cli
