#ifndef GRADKV_SERVER_CHECKPOINT_MANIFEST_H_
#define GRADKV_SERVER_CHECKPOINT_MANIFEST_H_

// The text of manifest.json.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/checkpoint/folder.h"

namespace gradkv {

inline constexpr char kManifestName[] = "manifest.json";

// As a manifest writes it.
std::string ChecksumOf(const absl::Cord& contents);

// Fills in `format` and `crc32c`.
absl::StatusOr<std::string> PrintManifest(v1::checkpoint::Manifest manifest);

absl::StatusOr<std::string> ReadManifestText(const Folder& folder);

// `text` is that of the folder's manifest.
//   FailedPrecondition  its format is newer
//   InvalidArgument     it is JSON, but of something else
//   DataLoss            it is not as it was written
absl::StatusOr<v1::checkpoint::Manifest> ParseManifest(const Folder& folder, std::string_view text);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_MANIFEST_H_
