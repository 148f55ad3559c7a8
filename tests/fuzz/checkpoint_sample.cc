#include "tests/fuzz/checkpoint_sample.h"

#include <algorithm>
#include <filesystem>

#include "server/checkpoint/manifest.h"
#include "server/checkpoint/safetensors.h"
#include "tests/fuzz/campaign.h"

namespace gradkv::fuzz {
namespace {

// Not through CheckpointReader, which follows no links, and a test's files are links.
CheckpointSample ReadStored(const std::filesystem::path& path) {
  const Folder folder = Folder::Open(".", ".", Folder::IfMissing::kFail).value();
  CheckpointSample sample{ParseManifest(folder, ReadSample(path / kManifestName)).value()};
  const absl::Cord file(ReadSample(path / sample.manifest.files(0).path()));
  sample.tensors = DecodeSafetensors(file).value();
  return sample;
}

void EraseWhere(auto& list, const auto& unwanted) {
  list.erase(std::remove_if(list.begin(), list.end(), unwanted), list.end());
}

CheckpointSample WithoutTables(CheckpointSample sample) {
  using v1::checkpoint::Entry;
  EraseWhere(*sample.manifest.mutable_keys(), [](const auto& key) { return key.has_table(); });
  EraseWhere(*sample.manifest.mutable_files(0)->mutable_entries(),
             [](const Entry& entry) { return entry.kind() == Entry::KIND_ROWS; });
  std::erase_if(sample.tensors, [](const auto& named) { return named.first.starts_with("rows."); });
  return sample;
}

}  // namespace

std::vector<CheckpointSample> ReadCheckpointSamples() {
  const CheckpointSample fixed = ReadStored("tests/data/format_1");
  const CheckpointSample elastic = ReadStored("tests/data/format_2");
  return {WithoutTables(fixed), WithoutTables(elastic), fixed, elastic};
}

}  // namespace gradkv::fuzz
