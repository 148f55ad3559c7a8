#include "server/checkpoint/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string_view>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

namespace fs = std::filesystem;

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

absl::StatusCode CodeOf(int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return absl::StatusCode::kResourceExhausted;
    case EEXIST:
      return absl::StatusCode::kAlreadyExists;
    case ENOENT:
      return absl::StatusCode::kNotFound;
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
      return absl::StatusCode::kInvalidArgument;
    default:
      return absl::StatusCode::kFailedPrecondition;
  }
}

bool HasNul(const fs::path& path) { return path.native().find('\0') != std::string::npos; }

bool StaysBelow(const fs::path& path) {
  return path.is_relative() && !HasNul(path) && std::count(path.begin(), path.end(), "..") == 0;
}

absl::Status Outside(const fs::path& path, const fs::path& folder) {
  return absl::InvalidArgumentError(
      absl::StrCat(QuotedPath(path), " is outside ", QuotedPath(folder)));
}

absl::StatusOr<fs::path> Resolve(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) return FileError(error.value(), "find", path);
  return resolved;
}

}  // namespace

std::string QuotedPath(const fs::path& path) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(path.native()), "\"");
}

absl::Status FileError(int error, const char* verb, const fs::path& path) {
  const std::string reason =
      error == ELOOP ? "it is a symbolic link" : std::generic_category().message(error);
  return {CodeOf(error), absl::StrCat("cannot ", verb, " ", QuotedPath(path), ": ", reason)};
}

absl::StatusOr<Folder> Folder::Open(const std::string& data_dir, const std::string& folder,
                                    IfMissing if_missing) {
  if (data_dir.empty()) {
    return absl::FailedPreconditionError(
        "the daemon has no place for checkpoints; start it with --data-dir");
  }
  if (folder.empty() || HasNul(folder)) {
    return absl::InvalidArgumentError(absl::StrCat(QuotedPath(folder), " is no name for a folder"));
  }
  GRADKV_ASSIGN_OR_RETURN(const fs::path root, Resolve(data_dir));
  GRADKV_ASSIGN_OR_RETURN(const fs::path target, Resolve(root / folder));
  const fs::path below = target.lexically_relative(root);
  if (!StaysBelow(below)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Outside(folder, root).message(), ", the daemon's --data-dir; name a folder inside that"));
  }
  std::error_code error;
  if (if_missing == IfMissing::kMake) fs::create_directories(root, error);
  if (error) return FileError(error.value(), "make", root);
  FileDescriptor fd(open(root.c_str(), kFolderFlags));
  if (!fd.valid()) return FileError(errno, "open", root);
  return Folder(std::move(fd), root).Descend(below, if_missing);
}

absl::StatusOr<Folder> Folder::Descend(const fs::path& path, IfMissing if_missing) const {
  if (!StaysBelow(path)) return Outside(path, path_);
  Folder folder(FileDescriptor(openat(fd_.get(), ".", kFolderFlags)), path_);
  if (!folder.fd_.valid()) return FileError(errno, "open", path_);
  for (const fs::path& name : path) {
    if (name.empty() || name == ".") continue;
    fs::path next = folder.path_ / name;
    if (if_missing == IfMissing::kMake) {
      absl::Status made = folder.MakeFolder(name);
      if (!made.ok() && !absl::IsAlreadyExists(made)) return made;
    }
    FileDescriptor fd(openat(folder.fd_.get(), name.c_str(), kFolderFlags | O_NOFOLLOW));
    if (!fd.valid()) return FileError(errno, "open", next);
    folder = Folder(std::move(fd), std::move(next));
  }
  return folder;
}

absl::Status Folder::MakeFolder(const std::string& name) const {
  const fs::path shown = path_ / name;
  return mkdirat(fd_.get(), name.c_str(), 0777) == 0 ? Sync() : FileError(errno, "make", shown);
}

absl::StatusOr<std::vector<std::string>> Folder::List() const {
  const int fd = openat(fd_.get(), ".", kFolderFlags);
  DIR* entries = fd < 0 ? nullptr : fdopendir(fd);
  if (entries == nullptr) return FileError(errno, "list", path_);
  std::vector<std::string> names;
  while (const dirent* entry = readdir(entries)) names.emplace_back(entry->d_name);
  closedir(entries);
  return names;
}

absl::StatusOr<FileDescriptor> Folder::OpenFile(const fs::path& path, int flags) const {
  if (!StaysBelow(path)) return Outside(path, path_);
  GRADKV_ASSIGN_OR_RETURN(const Folder parent, Descend(path.parent_path()));
  const fs::path name = path.filename();
  const fs::path shown = path_ / path;

  // Without O_NONBLOCK, opening a named pipe would wait for its other end.
  flags |= O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  FileDescriptor fd(openat(parent.fd_.get(), name.c_str(), flags, 0666));
  struct stat status;
  if (!fd.valid() || fstat(fd.get(), &status) != 0) return FileError(errno, "open", shown);
  if (S_ISREG(status.st_mode)) return fd;
  return absl::InvalidArgumentError(absl::StrCat(QuotedPath(shown), " is not a regular file"));
}

absl::StatusOr<uint64_t> Folder::SizeOf(const fs::path& path) const {
  GRADKV_ASSIGN_OR_RETURN(const FileDescriptor fd, OpenFile(path, O_RDONLY));
  return lseek(fd.get(), 0, SEEK_END);
}

absl::StatusOr<Buffer> Folder::Read(const fs::path& path, uint64_t limit) const {
  GRADKV_ASSIGN_OR_RETURN(const FileDescriptor fd, OpenFile(path, O_RDONLY));
  const fs::path shown = path_ / path;
  const uint64_t size = lseek(fd.get(), 0, SEEK_END);
  if (size > limit) {
    return absl::DataLossError(absl::StrCat(QuotedPath(shown), " has over ", limit, " bytes"));
  }
  const Buffer buffer = Buffer::Allocate(size);
  size_t done = 0;
  while (done < size) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(fd.get(), buffer.data() + done, size - done, done));
    if (count < 0) return FileError(errno, "read", shown);
    if (count == 0) break;
    done += count;
  }
  return buffer.Slice(0, done);
}

absl::Status Folder::Write(const std::string& name, const absl::Cord& contents) const {
  const fs::path shown = path_ / name;

  // Writing past this limit would raise SIGXFSZ.
  if (rlimit limit; getrlimit(RLIMIT_FSIZE, &limit) == 0 && contents.size() > limit.rlim_cur) {
    return FileError(EFBIG, "write", shown);
  }
  GRADKV_ASSIGN_OR_RETURN(const FileDescriptor fd, OpenFile(name, O_WRONLY | O_CREAT | O_EXCL));
  for (std::string_view piece : contents.Chunks()) {
    while (!piece.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(write(fd.get(), piece.data(), piece.size()));
      if (count < 0) return FileError(errno, "write", shown);
      piece.remove_prefix(count);
    }
  }
  return fsync(fd.get()) == 0 ? absl::OkStatus() : FileError(errno, "write", shown);
}

absl::Status Folder::Move(const std::string& name, const Folder& to,
                          const std::string& new_name) const {
  const fs::path shown = to.path_ / new_name;
  if (renameat(fd_.get(), name.c_str(), to.fd_.get(), new_name.c_str()) != 0) {
    return FileError(errno, "write", shown);
  }
  return absl::OkStatus();
}

absl::Status Folder::Sync() const {
  // EINVAL is from a file system that has no such operation for folders.
  if (fsync(fd_.get()) != 0 && errno != EINVAL) return FileError(errno, "write", path_);
  return absl::OkStatus();
}

void Folder::Remove(const std::string& name) const {
  if (unlinkat(fd_.get(), name.c_str(), 0) != 0) unlinkat(fd_.get(), name.c_str(), AT_REMOVEDIR);
}

}  // namespace gradkv
