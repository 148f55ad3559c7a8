// worker ADDRESS ID IDS SAMPLES STOP_FILE PAUSE_SECONDS SPOILT_STEP
//
// Trains and evaluates epoch after epoch, until it has done as many as STOP_FILE says, once there
// is such a file. In each step it sleeps for up to PAUSE_SECONDS. In training step SPOILT_STEP, if
// that is not -1, the leader swaps a sample for another: a bug for the audit to find.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/soak/ledger.h"
#include "tests/soak/model.h"
#include "tests/soak/report.h"

namespace gradkv::soak {
namespace {

struct Arguments {
  std::string address;
  int64_t id = 0;
  int64_t ids = 0;
  int64_t samples = 0;
  std::string stop_file;
  double pause_seconds = 0;
  int64_t spoilt_step = 0;
};

// What the workers keep themselves, and hand on to newcomers.
struct OwnState {
  int64_t training_steps = 0;
  int64_t evaluation_steps = 0;
  int64_t checksum = 0;  // Of the samples in each step so far.
};

// On the clock of Python's time.monotonic().
std::string Timestamp() {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  return absl::StrFormat("%.6f", now.count());
}

class Trainer {
 public:
  Trainer(Client& kv, const Arguments& arguments)
      : kv_(kv),
        arguments_(arguments),
        model_(kv),
        ledger_(kv, arguments.samples, arguments.id, arguments.ids),
        random_(arguments.id) {
    CHECK_OK(kv.Init("stop", std::array<double, 1>{}));
    CHECK_OK(kv.ShareState(
        [this] { return std::string(reinterpret_cast<const char*>(&own_), sizeof(own_)); },
        [this](std::string_view bytes) {
          CHECK_EQ(bytes.size(), sizeof(own_));
          std::memcpy(&own_, bytes.data(), sizeof(own_));
          return absl::OkStatus();
        }));
  }

  void Run() {
    // The others may still be evaluating the last epoch that they have finished.
    int64_t epoch = std::max<int64_t>(ledger_.FinishedEpochs() - 1, 0);
    do {
      Train(epoch);
      Evaluate(epoch);
    } while (!EndsAfter(epoch++));
    model_.ReportState();
    ledger_.ReportState();
    Report("state", "own", own_.training_steps, own_.evaluation_steps, own_.checksum);
  }

 private:
  void Train(int64_t epoch) {
    const StepsOptions plan{
        .size = arguments_.samples, .global_batch = 32, .epochs = epoch + 1, .max_batch = 8};
    const auto steps = Checked(kv_.Steps("train", plan));
    while (std::optional<Step> step = Checked(steps->Next())) {
      const bool committed = Take(*step, own_.training_steps, [&] {
        if (step->number == arguments_.spoilt_step && step->is_leader) Spoil(*step);
        model_.Train(*step);
        ledger_.CountSamples(*step);
        if (step->is_new_epoch) VoteToStop(epoch);
      });
      if (committed) ledger_.CountAsynchronously();
    }
  }

  void Evaluate(int64_t pass) {
    const StepsOptions plan{
        .size = 50, .global_batch = 32, .epochs = pass + 1, .first_epoch = pass};
    const auto steps = Checked(kv_.Steps("evaluate", plan));
    while (std::optional<Step> step = Checked(steps->Next())) {
      Take(*step, own_.evaluation_steps, [] {});
    }
  }

  // `count` is of the steps of this name that the worker's own state has seen.
  bool Take(Step& step, int64_t& count, const auto& work) {
    const std::string dealt = Timestamp();
    CHECK_EQ(step.number, count) << "the worker's own state is not that of this step";
    std::this_thread::sleep_for(std::chrono::duration<double>(
        std::uniform_real_distribution<double>()(random_) * arguments_.pause_seconds));
    work();
    std::array<int64_t, 2> sums = {std::ssize(step.indices), 0};
    for (const int64_t sample : step.indices) sums[1] += (sample + 1) * (sample + 1);
    CHECK_OK(kv_.AllReduce("samples", sums).Wait());

    const bool committed = Checked(step.Commit());
    Report(committed ? "committed" : "failed", own_.training_steps + own_.evaluation_steps, dealt,
           step.is_leader ? "leader" : "follower", step.rank, step.world_size);
    if (!committed) return false;
    CHECK_EQ(sums[0], step.global_size) << "a step has committed without all its samples";
    own_.checksum = (own_.checksum * 31 + sums[1]) % 1'000'000'007;
    ++count;
    return true;
  }

  void Spoil(Step& step) const {
    step.indices.front() = (step.indices.front() + 1) % arguments_.samples;
    step.micro_batches.front().front() = step.indices.front();
  }

  // The workers see the file at different times, so it is a committed step that decides.
  void VoteToStop(int64_t epoch) {
    int64_t epochs = 0;
    const bool enough = (std::ifstream(arguments_.stop_file) >> epochs) && epoch + 1 >= epochs;
    CHECK_OK(kv_.Push("stop", std::array{enough ? 1.0 : 0.0}).Wait());
  }

  bool EndsAfter(int64_t epoch) {
    return Checked(kv_.Pull("stop").Wait()).values<double>()[0] > 0 &&
           ledger_.FinishedEpochs() <= epoch + 1;
  }

  Client& kv_;
  Arguments arguments_;
  Regression model_;
  Ledger ledger_;
  OwnState own_;
  std::mt19937_64 random_;
};

}  // namespace
}  // namespace gradkv::soak

int main(int argc, char** argv) {
  namespace soak = gradkv::soak;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const soak::Arguments arguments{
      words.at(0), std::stoll(words.at(1)), std::stoll(words.at(2)), std::stoll(words.at(3)),
      words.at(4), std::stod(words.at(5)),  std::stoll(words.at(6))};
  const auto kv = soak::Checked(
      gradkv::Client::Connect({.address = arguments.address, .job = "soak", .elastic = true}));
  soak::Trainer(*kv, arguments).Run();
  CHECK_OK(kv->Close());
}
