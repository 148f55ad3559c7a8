#ifndef GRADKV_SERVER_CHECKPOINT_FOLDER_H_
#define GRADKV_SERVER_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/io/file_descriptor.h"
#include "tensor/buffer.h"

namespace gradkv {

// An open folder in the data dir. Nothing that is done through it reaches anything above it or
// follows a symbolic link, even if the links change meanwhile. Errors name the file.
class Folder {
 public:
  enum class IfMissing { kFail, kMake };

  // `folder` is a client's text. It may have ".." and links, if it ends up inside the data dir.
  static absl::StatusOr<Folder> Open(const std::string& data_dir, const std::string& folder,
                                     IfMissing if_missing);

  // A `path` is relative and may be of any depth. A `name` is that of an entry of this folder.
  absl::StatusOr<Folder> Descend(const std::filesystem::path& path,
                                 IfMissing if_missing = IfMissing::kFail) const;
  absl::Status MakeFolder(const std::string& name) const;  // AlreadyExists if the name is taken.
  absl::StatusOr<std::vector<std::string>> List() const;

  // These are for regular files only. `flags` are those of open().
  absl::StatusOr<FileDescriptor> OpenFile(const std::filesystem::path& path, int flags) const;
  absl::StatusOr<uint64_t> SizeOf(const std::filesystem::path& path) const;

  // DataLoss if the file has more than `limit` bytes.
  absl::StatusOr<Buffer> Read(const std::filesystem::path& path, uint64_t limit) const;

  // Makes a new file, whose contents are on the disk when this returns.
  absl::Status Write(const std::string& name, const absl::Cord& contents) const;

  // Atomically replaces any file that has the new name.
  absl::Status Move(const std::string& name, const Folder& to, const std::string& new_name) const;

  // Puts the list of entries on the disk.
  absl::Status Sync() const;

  // A file, or an empty folder. What cannot be removed stays.
  void Remove(const std::string& name) const;

  const std::filesystem::path& path() const { return path_; }

 private:
  Folder(FileDescriptor fd, std::filesystem::path path)
      : fd_(std::move(fd)), path_(std::move(path)) {}

  FileDescriptor fd_;
  std::filesystem::path path_;  // For messages.
};

// In quotes, as valid UTF-8 on one line.
std::string QuotedPath(const std::filesystem::path& path);

// "cannot VERB PATH: reason", never with a code that clients take for the end of their job.
absl::Status FileError(int error, const char* verb, const std::filesystem::path& path);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_FOLDER_H_
