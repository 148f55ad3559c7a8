#include "server/checkpoint/subfolders.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr std::string_view kPrefix = "gradkv-";
constexpr int kRandomDigits = 16;
constexpr std::string_view kSuffix = ".safetensors";
constexpr int kIndexDigits = 5;

bool IsSubfolder(std::string_view name) {
  return absl::ConsumePrefix(&name, kPrefix) && name.size() == kRandomDigits &&
         std::ranges::all_of(name, absl::ascii_isxdigit);
}

bool IsTensorFile(std::string_view name) {
  return absl::ConsumeSuffix(&name, kSuffix) && name.size() >= kIndexDigits &&
         std::ranges::all_of(name, absl::ascii_isdigit);
}

// Readers share a lock on the first file.
void RemoveFilesUnlessHeld(const Folder& subfolder) {
  const absl::StatusOr<FileDescriptor> first = subfolder.OpenFile(TensorFileName(0), O_RDWR);
  if (first.ok() && flock(first->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
  for (const std::string& name : subfolder.List().value_or(std::vector<std::string>())) {
    if (IsTensorFile(name) || name == kDraftName) subfolder.Remove(name);
  }
}

}  // namespace

absl::StatusOr<Folder> MakeSubfolder(const Folder& folder) {
  std::random_device random;  // Abseil's generators repeat themselves in a forked process.
  const std::string name = absl::StrFormat("%s%08x%08x", kPrefix, random(), random());
  GRADKV_RETURN_IF_ERROR(folder.MakeFolder(name));
  return folder.Descend(name);
}

std::string TensorFileName(size_t index) {
  return absl::StrFormat("%0*d%s", kIndexDigits, index, kSuffix);
}

absl::StatusOr<std::vector<std::string>> ListSubfolders(const Folder& folder) {
  GRADKV_ASSIGN_OR_RETURN(std::vector<std::string> names, folder.List());
  std::erase_if(names, [](const std::string& name) { return !IsSubfolder(name); });
  return names;
}

FileDescriptor HoldFiles(const Folder& folder, const v1::checkpoint::Manifest& manifest) {
  if (manifest.files().empty()) return FileDescriptor();
  absl::StatusOr<FileDescriptor> first = folder.OpenFile(manifest.files(0).path(), O_RDONLY);
  if (!first.ok() || flock(first->get(), LOCK_SH | LOCK_NB) != 0) return FileDescriptor();
  return *std::move(first);
}

void RemoveSubfolder(const Folder& folder, const std::string& name) {
  const absl::StatusOr<Folder> subfolder = folder.Descend(name);
  if (!subfolder.ok()) return;
  RemoveFilesUnlessHeld(*subfolder);
  folder.Remove(name);
}

}  // namespace gradkv
