// Gives the C++ page's fragments what they assume. Runs the one that its argument names, as a
// worker, and prints the outcome.

#include <array>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/client.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using Pair = std::array<float, 2>;

absl::Status ClipAGroup() {
  GRADKV_ASSIGN_OR_RETURN(auto kv, Client::Connect());
  Pair w = {};
  Pair b = {};
  const Pair dw = {3, 0};
  const Pair db = {0, 4};
  const double count = 1 + kv->rank();
#include "tests/docs/blocks/group.inc"
  return kv->Close();
}

// Takes one batch and saves, so each run gets a batch further.
absl::Status Resume() {
  GRADKV_ASSIGN_OR_RETURN(auto kv, Client::Connect());
  const BatchOptions options = {.size = 8, .global_batch = 2};
#include "tests/docs/blocks/load.inc"
  GRADKV_ASSIGN_OR_RETURN(const auto batch, batches->Next());
  std::cout << "at " << batch.value().epoch_detail << "\n";
  GRADKV_RETURN_IF_ERROR(kv->Save("run-7"));
  return kv->Close();
}

Pair Gradient(const Pair& w, const std::vector<int64_t>& /*indices*/) {
  return {w[0] - 3, w[1] - 1};
}

absl::Status TrainInSteps(Pair& w) {
#include "tests/docs/blocks/steps.inc"
}

absl::Status Train() {
  Pair w = {};
  GRADKV_RETURN_IF_ERROR(TrainInSteps(w));
  std::cout << "w = " << w[0] << ", " << w[1] << "\n";
  return absl::OkStatus();
}

struct Model {
  std::string Serialize() const { return bytes; }
  absl::Status Parse(std::string_view given) {
    bytes = given;
    return absl::OkStatus();
  }

  std::string bytes;
};

// Each step adds a letter to the state, and each run has one more epoch to do.
absl::Status ShareAModel(int epochs) {
  GRADKV_ASSIGN_OR_RETURN(
      auto kv, Client::Connect({.job = "run-7", .elastic = true, .checkpoint = "run-7"}));
  Model model;
#include "tests/docs/blocks/share_state.inc"
  GRADKV_ASSIGN_OR_RETURN(auto steps,
                          kv->Steps("train", {.size = 2, .global_batch = 1, .epochs = epochs}));
  while (true) {
    GRADKV_ASSIGN_OR_RETURN(auto step, steps->Next());
    if (!step) break;
    GRADKV_ASSIGN_OR_RETURN(const bool committed, step->Commit());
    if (committed) model.bytes += "x";
  }
  std::cout << "model " << model.bytes << "\n";
  return kv->Close();
}

}  // namespace
}  // namespace gradkv

int main(int /*argc*/, char** argv) {
  const std::map<std::string, absl::Status (*)()> scenes = {
      {"group", gradkv::ClipAGroup},
      {"load", gradkv::Resume},
      {"steps", gradkv::Train},
      {"first epoch", [] { return gradkv::ShareAModel(1); }},
      {"second epoch", [] { return gradkv::ShareAModel(2); }},
  };
  const absl::Status status = scenes.at(argv[1])();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
