// The two kinds of file in a checkpoint, each as bytes.

#include <google/protobuf/util/message_differencer.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/checkpoint/manifest.h"
#include "server/checkpoint/safetensors.h"
#include "tests/fuzz/checkpoint_sample.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/fuzz/mutate_text.h"

namespace gradkv::fuzz {
namespace {

using v1::checkpoint::Manifest;

constexpr auto kJsonWords = std::to_array<std::string_view>(
    {"null",         "true",         "[",      "[]",  "{}",  "1e999", "-0", "\\u0000",
     "\\ud800",      "format",       "crc32c", "F16", "F64", "I64",   "U8", "shape",
     "data_offsets", "__metadata__", "0,",     "1,"});

void TryManifest(const Folder& folder, std::string text, Trial& trial) {
  const Manifest original = ParseManifest(folder, text).value();
  MutateText(text, kJsonWords, trial);
  trial.Show(text);
  const absl::StatusOr<Manifest> parsed = ParseManifest(folder, text);
  if (parsed.ok()) {
    Require(google::protobuf::util::MessageDifferencer::Equals(*parsed, original),
            "a manifest that is accepted says what was saved");
    return trial.Count("accepted");
  }
  const absl::Status& error = parsed.status();
  Require(absl::IsDataLoss(error) || absl::IsInvalidArgument(error) ||
              absl::IsFailedPrecondition(error),
          "the error is one that Load names", error.ToString());
  trial.Count(error.message().ends_with("not JSON in UTF-8") ? "not JSON" : "refused");
}

std::string MutateSafetensors(const std::string& file, Dice& dice) {
  uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof(length));
  std::string header = file.substr(sizeof(length), length);
  const std::string data = file.substr(sizeof(length) + length);
  if (!dice.OneIn(8)) MutateText(header, kJsonWords, dice);
  length = dice.OneIn(16) ? dice.EdgeInteger(std::ssize(header)) : header.size();
  std::string result(reinterpret_cast<const char*>(&length), sizeof(length));
  result.append(header).append(data);
  if (dice.OneIn(16)) result.resize(dice.Below(dice.OneIn(2) ? 16 : result.size()));
  return result;
}

void TrySafetensors(const std::string& original, Trial& trial) {
  const std::string file = MutateSafetensors(original, trial);
  trial.Show(file.substr(0, 4096));
  const absl::StatusOr<Fields> tensors = DecodeSafetensors(absl::Cord(file));
  if (!tensors.ok()) {
    Require(absl::IsDataLoss(tensors.status()), "a bad file is damaged",
            tensors.status().message());
    return trial.Count(tensors.status().message().ends_with("header") ? "not JSON" : "refused");
  }
  for (const auto& [name, field] : *tensors) {
    Require(field.spec.Validate().ok() && field.data.size() == field.spec.bytes(),
            "a tensor fits its shape", name);
  }
  const Fields again = DecodeSafetensors(EncodeSafetensors(*tensors).value()).value();
  for (const auto& [name, field] : *tensors) {
    Require(again.at(name).spec == field.spec && again.at(name).data == field.data,
            "what was read can be written again", name);
  }
  trial.Count("accepted");
}

}  // namespace

Fuzzer ManifestFuzzer() {
  std::vector<std::string> texts;
  for (const CheckpointSample& sample : ReadCheckpointSamples()) {
    texts.push_back(PrintManifest(sample.manifest).value());
  }
  const auto folder =
      std::make_shared<Folder>(Folder::Open(".", ".", Folder::IfMissing::kFail).value());
  return [folder, texts](Trial& trial) {
    TryManifest(*folder, texts[trial.Below(trial.OneIn(32) ? texts.size() : 2)], trial);
  };
}

Fuzzer SafetensorsFuzzer() {
  std::vector<std::string> files;
  for (const CheckpointSample& sample : ReadCheckpointSamples()) {
    files.emplace_back(EncodeSafetensors(sample.tensors).value());
  }
  return [files](Trial& trial) {
    TrySafetensors(files[trial.Below(trial.OneIn(32) ? files.size() : 2)], trial);
  };
}

}  // namespace gradkv::fuzz
