// Reports the seconds of an all-reduce with each codec, in turns, on fresh normal numbers.

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int kTurns = 15;  // After one that warms up.

struct Trial {
  Compression compression;

  // Of the sum of all turns' results, as a part of its true length. Zeros would have 1, and
  // misplaced values more.
  double max_error;

  std::vector<float> missing;  // The true sum, less the results.
  double squares = 0;          // Of the true results.
};

class Inputs {
 public:
  Inputs(size_t count, int ranks)
      : count_(count), ranks_(ranks), pool_(count + (kTurns + 1) * ranks) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 0.4);
    for (float& value : pool_) value = normal(random);
  }

  // Every rank can see what the others send.
  std::span<const float> Of(int turn, int rank) const {
    return std::span(pool_).subspan(turn * ranks_ + rank, count_);
  }

  void Compare(int turn, std::span<const float> result, Trial& trial) const {
    trial.missing.resize(count_);
    for (size_t i = 0; i < count_; ++i) {
      float sum = 0;
      for (int rank = 0; rank < ranks_; ++rank) sum += Of(turn, rank)[i];
      trial.missing[i] += sum - result[i];
      trial.squares += sum * sum;
    }
  }

 private:
  size_t count_;
  int ranks_;
  std::vector<float> pool_;
};

}  // namespace

void TimeCompression(Client& kv, int64_t bytes) {
  std::vector<Trial> trials = {{{Codec::kNone}, 0},        {{Codec::kFloat16}, 3e-4},
                               {{Codec::kBFloat16}, 3e-3}, {{Codec::kInt8}, 1e-2},
                               {{Codec::kTwoBit}, 0.6},    {{Codec::kOneBit}, 0.7},
                               {{Codec::kTopK}, 0.95}};
  const Tensor x = Checked(kv.Empty({bytes / int64_t{sizeof(float)}}));
  const std::span<float> values = x.values<float>();
  const Inputs inputs(values.size(), kv.world_size());
  for (int turn = 0; turn <= kTurns; ++turn) {
    for (Trial& trial : trials) {
      const std::string name = trial.compression.ToString();
      std::ranges::copy(inputs.Of(turn, kv.rank()), values.begin());
      const double seconds = TimeTogether(
          kv, [&] { return kv.AllReduce(name, x, {.compression = trial.compression}); });
      if (turn > 0) Report(name, seconds);
      CheckSameOnAllRanks(kv, values);
      if (kv.rank() == 0) inputs.Compare(turn, values, trial);
    }
  }
  if (kv.rank() != 0) return;
  for (const Trial& trial : trials) {
    double squares = 0;
    for (const float missing : trial.missing) squares += missing * missing;
    CHECK_LE(std::sqrt(squares / trial.squares), trial.max_error) << trial.compression.ToString();
  }
}

}  // namespace gradkv::bench
