#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proto/convert.h"
#include "server/checkpoint/manifest.h"
#include "server/checkpoint/safetensors.h"
#include "tests/fuzz/checkpoint_sample.h"
#include "tests/fuzz/crew.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/fuzz/mutate_message.h"

namespace gradkv::fuzz {
namespace {

// Names in the samples, and paths. None leads out of the lab's folder.
constexpr auto kManifestWords = std::to_array<std::string_view>({"w",
                                                                 "adam",
                                                                 "int8",
                                                                 "table",
                                                                 "counts",
                                                                 "train",
                                                                 "total",
                                                                 "partial",
                                                                 "value",
                                                                 "master",
                                                                 "ids",
                                                                 "exp_avg",
                                                                 "value/adam",
                                                                 "value/half",
                                                                 "value/int8",
                                                                 "value/w",
                                                                 "",
                                                                 ".",
                                                                 "manifest.json",
                                                                 "../link/file",
                                                                 "../../outside/file",
                                                                 std::string_view("a\0b", 3)});

// One of those that have bytes, if it finds one.
Fields::iterator PickTensor(Fields& tensors, Dice& dice) {
  auto picked = std::next(tensors.begin(), dice.Below(tensors.size()));
  while (picked->second.data.empty() && std::next(picked) != tensors.end()) ++picked;
  return picked;
}

void MutateTensor(Fields& tensors, Trial& trial) {
  auto& [name, field] = *PickTensor(tensors, trial);
  v1::Request request;
  *request.mutable_tensor() = ToProto(field.spec);
  if (!trial.OneIn(3)) MutateMessage(*request.mutable_tensor(), kManifestWords, trial);
  if (!FillData(request, trial)) return;
  field = {FromProto(request.tensor()).value(), request.data()};
  trial.Show(name + " becomes " + field.spec.ToString());
}

void MutateManifest(v1::checkpoint::Manifest& manifest, Trial& trial) {
  auto& entries = *manifest.mutable_files(0)->mutable_entries();
  const std::array<google::protobuf::Message*, 4> parts = {
      &manifest, manifest.mutable_keys(trial.Below(manifest.keys_size())),
      &entries[trial.Below(entries.size())], &(*manifest.mutable_positions())["train"]};
  google::protobuf::Message& part = *parts[trial.OneIn(8) ? 3 : trial.Below(3)];
  MutateMessage(part, kManifestWords, trial);
  trial.Show("in the manifest", part);
}

// With checksums that fit, as a faulty writer would. False if it cannot be written at all.
bool WriteMutant(CheckpointSample sample, const std::filesystem::path& folder, Trial& trial) {
  const bool of_tensor = trial.OneIn(3);
  if (of_tensor) MutateTensor(sample.tensors, trial);
  const absl::StatusOr<absl::Cord> contents = EncodeSafetensors(sample.tensors);
  if (!contents.ok()) return false;
  v1::checkpoint::File& file = *sample.manifest.mutable_files(0);
  file.set_size(contents->size());
  file.set_crc32c(ChecksumOf(*contents));
  std::filesystem::create_directories((folder / file.path()).parent_path());
  std::ofstream(folder / file.path()) << *contents;

  if (!of_tensor) MutateManifest(sample.manifest, trial);
  const absl::StatusOr<std::string> text = PrintManifest(sample.manifest);
  if (text.ok()) std::ofstream(folder / kManifestName) << *text;
  return text.ok();
}

Move MoveOf(const std::string& text, double timeout, Dice& dice) {
  Move move{ParseRequest(text)};
  move.request.set_timeout_seconds(timeout);
  FillData(move.request, dice);
  return move;
}

// The pushes may fail, or end the job, since a rule may have come to be anything.
void PushEveryKey(Crew& crew, Dice& dice) {
  const v1::Reply list = crew.ListKeys();
  for (const v1::KeyInfo& key : list.keys()) {
    v1::Request push;
    push.set_timeout_seconds(kHasty);
    *push.mutable_tensor() = key.tensor();
    (key.has_table() ? push.mutable_push_rows() : push.mutable_push())->set_key(key.key());
    if (key.has_table()) {
      push.mutable_tensor()->set_shape(0, 3);
      push.mutable_tensor()->add_shape(key.tensor().shape(0));
    }
    FillData(push, dice);
    crew.Send({push});
  }
  crew.Await();
  crew.Look();
}

bool LoadIntoFixedJob(const Lab& lab, const std::vector<int>& hosts, Trial& trial) {
  Crew crew(lab, trial, ParseRequest("join {}"), hosts);
  RequireOk(crew.joined(), "the workers can join");
  for (const char* init : {"init { key: 'w' } tensor { dtype: DTYPE_FLOAT32 shape: 3 }",
                           "init { key: 'adam' } tensor { dtype: DTYPE_FLOAT32 shape: [2, 3] }"}) {
    if (trial.OneIn(2)) RequireOk(crew.Play(MoveOf(init, kPatient, trial)), "a key is made");
  }
  const Crew::Contents before = crew.Look();
  if (!crew.Play(MoveOf("load { folder: 'mutant' }", kPatient, trial)).ok()) {
    crew.RequireUnchanged(before);
    return false;
  }
  PushEveryKey(crew, trial);
  if (trial.OneIn(4) && crew.Play(MoveOf("save { folder: 'again' }", kPatient, trial)).ok()) {
    const absl::Status again = crew.Play(MoveOf("load { folder: 'again' }", kPatient, trial));
    if (!absl::IsResourceExhausted(again)) RequireOk(again, "what was saved can be loaded");
  }
  return true;
}

bool RestoreElasticJob(const Lab& lab, const std::vector<int>& hosts, Trial& trial) {
  Crew crew(lab, trial, ParseRequest("join { elastic { checkpoint: 'mutant' } }"), hosts);
  if (!crew.joined().ok()) return false;
  const Move step = MoveOf(
      "next_step { name: 'train' has_state: true "
      "plan { size: 10 global_batch: 4 seed: 3 tail: TAIL_EXACT } }",
      kHasty, trial);
  crew.Play(step).IgnoreError();
  PushEveryKey(crew, trial);
  crew.Play(MoveOf("commit {}", kHasty, trial)).IgnoreError();
  return true;
}

}  // namespace

Fuzzer LoadFuzzer() {
  return [lab = std::make_shared<Lab>(), samples = ReadCheckpointSamples()](Trial& trial) {
    const CheckpointSample& sample = samples[trial.Below(trial.OneIn(3) ? samples.size() : 2)];
    if (WriteMutant(sample, lab->data_dir() / "mutant", trial)) {
      const std::vector<int> hosts = trial.OneIn(2) ? std::vector{0, 1} : std::vector{0};
      const bool elastic = !sample.manifest.steps().empty() && trial.OneIn(2);
      const bool loaded = (elastic ? RestoreElasticJob : LoadIntoFixedJob)(*lab, hosts, trial);
      trial.Count(loaded ? "accepted" : "refused");
    }
    lab->Reset();
  };
}

}  // namespace gradkv::fuzz
