#include <algorithm>
#include <array>
#include <memory>
#include <thread>
#include <vector>

#include "tests/bench/players/player.h"

namespace gradkv::bench {
namespace {

[[gnu::target_clones("avx2", "default")]] void SumInPlace(float* __restrict a, float* __restrict b,
                                                          float* __restrict c, float* __restrict d,
                                                          size_t count) {
  for (size_t i = 0; i < count; ++i) a[i] = b[i] = c[i] = d[i] = a[i] + b[i] + c[i] + d[i];
}

class PlainLoop : public Player {
 public:
  explicit PlainLoop(const Seat& seat) : sum_(seat.PoolOfSum()) {
    for (std::vector<float>& tensor : tensors_) {
      tensor.resize(seat.elements);
      pools_.push_back(seat.PoolOf(pools_.size()));
    }
  }

  void Prepare(uint64_t seed) override {
    for (size_t i = 0; i < tensors_.size(); ++i) pools_[i].Fill(tensors_[i], seed);
  }

  void Run() override {
    const size_t size = tensors_[0].size();
    const std::jthread first_half([&] { Sum(0, size / 2); });
    const std::jthread second_half([&] { Sum(size / 2, size); });
  }

  bool Check(uint64_t seed) override {
    return std::ranges::all_of(tensors_, [&](const auto& x) { return sum_.Matches(x, seed); });
  }

 private:
  void Sum(size_t begin, size_t end) {
    auto& [a, b, c, d] = tensors_;
    SumInPlace(&a[begin], &b[begin], &c[begin], &d[begin], end - begin);
  }

  const Pool sum_;
  std::vector<Pool> pools_;
  std::array<std::vector<float>, 4> tensors_;
};

}  // namespace

std::unique_ptr<Player> NewPlainLoop(const Seat& seat) { return std::make_unique<PlainLoop>(seat); }

}  // namespace gradkv::bench
