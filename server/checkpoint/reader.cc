#include "server/checkpoint/reader.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/safetensors.h"
#include "server/checkpoint/subfolders.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using v1::checkpoint::File;
using v1::checkpoint::Manifest;

constexpr int kAttempts = 100;

// A file that the manifest names must be there, as a regular file in the folder.
absl::Status AsDamage(const absl::Status& status) {
  if (!absl::IsNotFound(status) && !absl::IsInvalidArgument(status)) return status;
  return absl::DataLossError(absl::StrCat("the checkpoint is damaged: ", status.message()));
}

absl::Status Damaged(const Folder& folder, const File& file, std::string_view why) {
  return absl::DataLossError(
      absl::StrCat(QuotedPath(folder.path() / file.path()), " is damaged: ", why));
}

absl::Status CheckSizes(const Folder& folder, const Manifest& manifest) {
  for (const File& file : manifest.files()) {
    const absl::StatusOr<uint64_t> size = folder.SizeOf(file.path());
    if (absl::IsNotFound(size.status())) return Damaged(folder, file, "it is missing");
    if (!size.ok()) return AsDamage(size.status());
    if (*size != file.size()) {
      return Damaged(folder, file, absl::StrCat("it has ", *size, " bytes, not ", file.size()));
    }
  }
  return absl::OkStatus();
}

absl::Status AsNoCheckpoint(const absl::Status& status) {
  if (!absl::IsNotFound(status)) return status;
  return absl::NotFoundError(absl::StrCat("there is no checkpoint: ", status.message()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<CheckpointReader>> CheckpointReader::Open(
    const std::string& data_dir, const std::string& folder) {
  absl::StatusOr<Folder> opened = Folder::Open(data_dir, folder, Folder::IfMissing::kFail);
  if (!opened.ok()) return AsNoCheckpoint(opened.status());
  absl::StatusOr<std::string> text = ReadManifestText(*opened);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (!text.ok()) return AsNoCheckpoint(text.status());
    absl::StatusOr<Manifest> manifest = ParseManifest(*opened, *text);
    if (!manifest.ok()) return AsDamage(manifest.status());
    FileDescriptor hold = HoldFiles(*opened, *manifest);

    // A save removes files only after it has replaced their manifest. If that has not happened by
    // now, they were held in time.
    const absl::StatusOr<std::string> before = std::exchange(text, ReadManifestText(*opened));
    if (text != before) continue;
    GRADKV_RETURN_IF_ERROR(CheckSizes(*opened, *manifest));
    return std::unique_ptr<CheckpointReader>(
        new CheckpointReader(*std::move(opened), *std::move(manifest), std::move(hold)));
  }
  return absl::FailedPreconditionError(absl::StrCat("saves keep replacing the checkpoint in ",
                                                    QuotedPath(opened->path()), "; try again"));
}

CheckpointReader::CheckpointReader(Folder folder, Manifest manifest, FileDescriptor hold)
    : folder_(std::move(folder)), manifest_(std::move(manifest)), hold_(std::move(hold)) {}

CheckpointReader::~CheckpointReader() = default;

const Manifest& CheckpointReader::manifest() const { return manifest_; }

absl::StatusOr<std::vector<Fields>> CheckpointReader::Read(int file) {
  const File& listed = manifest_.files().at(file);
  const absl::StatusOr<Buffer> buffer = folder_.Read(listed.path(), listed.size());
  if (!buffer.ok()) return AsDamage(buffer.status());
  const absl::Cord contents = buffer->Lend();
  if (contents.size() != listed.size() || ChecksumOf(contents) != listed.crc32c()) {
    return Damaged(folder_, listed, "its checksum does not match");
  }
  const absl::StatusOr<Fields> tensors = DecodeSafetensors(contents);
  if (!tensors.ok()) return Damaged(folder_, listed, tensors.status().message());
  std::vector<Fields> entries;
  for (const v1::checkpoint::Entry& entry : listed.entries()) {
    Fields& fields = entries.emplace_back();
    for (const auto& [field, name] : entry.tensors()) {
      const auto found = tensors->find(name);
      if (found == tensors->end()) {
        return Damaged(folder_, listed,
                       absl::StrCat("it has no \"", absl::Utf8SafeCHexEscape(name), "\""));
      }
      fields[field] = found->second;
    }
  }
  return entries;
}

}  // namespace gradkv
