#ifndef GRADKV_CLI_LAUNCH_FOLDER_H_
#define GRADKV_CLI_LAUNCH_FOLDER_H_

// The private temporary folder in which a launch keeps its daemons' sockets.

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradkv::cli {

absl::StatusOr<std::filesystem::path> MakeLaunchFolder();

std::string LaunchSocket(const std::filesystem::path& folder, size_t host);

// The first socket of each of this user's launches under the same TMPDIR.
std::vector<std::string> FindLaunchSockets();

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_FOLDER_H_
