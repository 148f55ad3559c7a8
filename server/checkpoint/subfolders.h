#ifndef GRADKV_SERVER_CHECKPOINT_SUBFOLDERS_H_
#define GRADKV_SERVER_CHECKPOINT_SUBFOLDERS_H_

// Each save writes into a fresh subfolder. These functions know such subfolders and their files by
// their names, and touch nothing else.

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/checkpoint/folder.h"
#include "server/io/file_descriptor.h"

namespace gradkv {

// The manifest, until it is moved up to commit the save.
inline constexpr char kDraftName[] = "manifest.draft";

absl::StatusOr<Folder> MakeSubfolder(const Folder& folder);
std::string TensorFileName(size_t index);

absl::StatusOr<std::vector<std::string>> ListSubfolders(const Folder& folder);

// While the descriptor is open, RemoveSubfolder spares the manifest's files, in any process. It is
// not valid if they could not be held.
FileDescriptor HoldFiles(const Folder& folder, const v1::checkpoint::Manifest& manifest);

// What is held or cannot be removed stays for a later save.
void RemoveSubfolder(const Folder& folder, const std::string& name);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_SUBFOLDERS_H_
