#include "server/checkpoint/writer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/safetensors.h"
#include "server/checkpoint/subfolders.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using v1::checkpoint::Entry;
using v1::checkpoint::Manifest;

constexpr char kLockName[] = ".gradkv-lock";
constexpr size_t kFileBytes = size_t{64} << 20;

// A tensor's description takes under 8 KiB, so a header stays under safetensors' limit of 100 MB.
constexpr size_t kFileTensors = 8192;

// Fields have no slash, so the key is all that follows the first one.
std::string TensorName(const Entry& entry, std::string_view field) {
  if (entry.kind() == Entry::KIND_VALUE) return absl::StrCat(field, "/", entry.name());
  const std::string kind = absl::AsciiStrToLower(Entry::Kind_Name(entry.kind()));
  return absl::StrCat(absl::StripPrefix(kind, "kind_"), ".", entry.index(), ".", field, "/",
                      entry.name());
}

// The subfolders that the present checkpoint has no use for. Fails if a save must not replace the
// folder's manifest.json.
absl::StatusOr<std::vector<std::string>> FindLeftovers(const Folder& folder) {
  GRADKV_ASSIGN_OR_RETURN(std::vector<std::string> subfolders, ListSubfolders(folder));
  const absl::StatusOr<std::string> text = ReadManifestText(folder);
  if (absl::IsNotFound(text.status())) return subfolders;
  const absl::StatusOr<Manifest> manifest =
      text.ok() ? ParseManifest(folder, *text) : text.status();
  if (manifest.ok()) {
    std::erase_if(subfolders, [&](const std::string& name) {
      return std::ranges::any_of(manifest->files(),
                                 [&](const auto& file) { return file.path().starts_with(name); });
    });
    return subfolders;
  }

  // The subfolders show that a damaged manifest is ours, but nothing shows which of them it needs.
  if (absl::IsDataLoss(manifest.status()) && !subfolders.empty()) return std::vector<std::string>();
  return absl::FailedPreconditionError(absl::StrCat(
      manifest.status().message(), "; a save will not replace it, so move it or save elsewhere"));
}

// The lock ends with its process, so a killed save never blocks the next.
absl::StatusOr<FileDescriptor> LockForSave(const Folder& folder) {
  // A folder that is refused should not gain even this file.
  if (!folder.SizeOf(kLockName).ok()) GRADKV_RETURN_IF_ERROR(FindLeftovers(folder).status());
  GRADKV_ASSIGN_OR_RETURN(FileDescriptor lock, folder.OpenFile(kLockName, O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FileError(errno, "lock", folder.path());
  return absl::FailedPreconditionError(absl::StrCat("another save to ", QuotedPath(folder.path()),
                                                    " is under way; give each job its own folder"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(
    const std::string& data_dir, const std::string& folder) {
  GRADKV_ASSIGN_OR_RETURN(Folder opened, Folder::Open(data_dir, folder, Folder::IfMissing::kMake));
  GRADKV_ASSIGN_OR_RETURN(FileDescriptor lock, LockForSave(opened));
  GRADKV_ASSIGN_OR_RETURN(const std::vector<std::string> leftovers, FindLeftovers(opened));

  // The last save may have died before its manifest's new name was on the disk.
  if (!leftovers.empty()) GRADKV_RETURN_IF_ERROR(opened.Sync());
  for (const std::string& name : leftovers) RemoveSubfolder(opened, name);
  GRADKV_ASSIGN_OR_RETURN(Folder subfolder, MakeSubfolder(opened));
  return std::unique_ptr<CheckpointWriter>(
      new CheckpointWriter(std::move(opened), std::move(lock), std::move(subfolder)));
}

CheckpointWriter::CheckpointWriter(Folder folder, FileDescriptor lock, Folder subfolder)
    : folder_(std::move(folder)), lock_(std::move(lock)), subfolder_(std::move(subfolder)) {}

CheckpointWriter::~CheckpointWriter() {
  if (!committed_) RemoveSubfolder(folder_, subfolder_name());
}

absl::Status CheckpointWriter::Add(Entry entry, Fields fields) {
  if (status_.ok()) status_ = Collect(std::move(entry), std::move(fields));
  return status_;
}

absl::Status CheckpointWriter::Commit(Manifest manifest) {
  if (status_.ok()) status_ = Publish(std::move(manifest));
  if (!status_.ok()) return status_;
  status_ = absl::FailedPreconditionError("the checkpoint is already committed");
  lock_ = FileDescriptor();
  return absl::OkStatus();
}

absl::Status CheckpointWriter::Collect(Entry entry, Fields fields) {
  size_t bytes = 0;
  for (const auto& [name, field] : fields) bytes += field.data.size();
  if (next_.bytes + bytes > kFileBytes) GRADKV_RETURN_IF_ERROR(WriteCollected());
  entry.clear_tensors();
  for (auto& [name, field] : fields) {
    const std::string tensor = TensorName(entry, name);
    if (!field.spec.Validate().ok() || field.data.size() != field.spec.bytes() ||
        !next_.tensors.try_emplace(tensor, std::move(field)).second) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"", absl::Utf8SafeCHexEscape(tensor), "\" is given twice, or does not fit its shape"));
    }
    (*entry.mutable_tensors())[name] = tensor;
  }
  *next_.file.add_entries() = std::move(entry);
  next_.bytes += bytes;
  const bool full = next_.bytes >= kFileBytes || next_.tensors.size() >= kFileTensors;
  return full ? WriteCollected() : absl::OkStatus();
}

absl::Status CheckpointWriter::WriteCollected() {
  Collected collected = std::exchange(next_, {});
  if (collected.file.entries().empty()) return absl::OkStatus();
  GRADKV_ASSIGN_OR_RETURN(const absl::Cord contents, EncodeSafetensors(collected.tensors));
  const std::string name = TensorFileName(files_.size());
  collected.file.set_path(absl::StrCat(subfolder_name(), "/", name));
  collected.file.set_size(contents.size());
  collected.file.set_crc32c(ChecksumOf(contents));
  files_.Add(std::move(collected.file));
  return subfolder_.Write(name, contents);
}

absl::Status CheckpointWriter::Publish(Manifest manifest) {
  GRADKV_RETURN_IF_ERROR(WriteCollected());
  *manifest.mutable_files() = std::move(files_);
  GRADKV_ASSIGN_OR_RETURN(std::string text, PrintManifest(std::move(manifest)));
  GRADKV_RETURN_IF_ERROR(subfolder_.Write(kDraftName, absl::Cord(std::move(text))));
  GRADKV_RETURN_IF_ERROR(subfolder_.Sync());

  // On NFS a rename can take effect and yet report an error, so the files stay if the draft is
  // gone.
  const absl::Status moved = subfolder_.Move(kDraftName, folder_, kManifestName);
  committed_ = moved.ok() || !subfolder_.SizeOf(kDraftName).ok();
  GRADKV_RETURN_IF_ERROR(moved);
  GRADKV_RETURN_IF_ERROR(folder_.Sync());
  for (const std::string& name : ListSubfolders(folder_).value_or(std::vector<std::string>())) {
    if (name != subfolder_name()) RemoveSubfolder(folder_, name);
  }
  return absl::OkStatus();
}

}  // namespace gradkv
