// Times four workers' all-reduce of 64 MiB in Empty() buffers, in turns with a plain two-thread
// loop over the same buffers. The workers are threads, so that the loop can reach their buffers.
// Prints a line per turn: the seconds of the all-reduce, then those of the loop.

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iostream>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "cli/bench/pattern.h"
#include "client/client.h"

namespace gradkv {
namespace {

constexpr int kWorkers = 4;
constexpr int64_t kElements = int64_t{16} << 20;
constexpr int kWarmup = 2;
constexpr int kTurns = 21;

[[gnu::target_clones("avx2", "default")]] void SumInPlace(float* __restrict a, float* __restrict b,
                                                          float* __restrict c, float* __restrict d,
                                                          int64_t count) {
  for (int64_t i = 0; i < count; ++i) a[i] = b[i] = c[i] = d[i] = a[i] + b[i] + c[i] + d[i];
}

void OnThreads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(work, i);
}

class OneHost {
 public:
  OneHost() {
    OnThreads(kWorkers, [this](int rank) {
      auto client = Client::Connect({.rank = rank, .world_size = kWorkers, .local_rank = rank});
      CHECK_OK(client);
      const auto tensor = (*client)->Empty({kElements});
      CHECK_OK(tensor);
      clients_[rank] = *std::move(client);
      tensors_[rank] = *tensor;
    });
  }

  double TimeAllReduce() {
    return Time(kWorkers, [this](int rank) {
      CHECK_OK(clients_[rank]->AllReduce("x", tensors_[rank]).Wait());
    });
  }

  double TimeLoop() {
    return Time(2, [this](int half) {
      const auto part = [&](int rank) {
        return &tensors_[rank].values<float>()[half * kElements / 2];
      };
      SumInPlace(part(0), part(1), part(2), part(3), kElements / 2);
    });
  }

 private:
  std::span<std::byte> Bytes(int rank) const {
    return std::as_writable_bytes(tensors_[rank].values<float>());
  }

  // On fresh data, and checks the result.
  double Time(int threads, const std::function<void(int)>& work) {
    ++round_;
    for (int rank = 0; rank < kWorkers; ++rank) {
      cli::Pattern::OfRank(DType::kFloat32, rank, kWorkers, round_).Fill(Bytes(rank));
    }
    const auto start = std::chrono::steady_clock::now();
    OnThreads(threads, work);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const cli::Pattern sum = cli::Pattern::OfSum(DType::kFloat32, kWorkers, round_);
    for (int rank = 0; rank < kWorkers; ++rank) CHECK_EQ(sum.CountWrongElements(Bytes(rank)), 0U);
    return time.count();
  }

  std::array<std::unique_ptr<Client>, kWorkers> clients_;
  std::array<Tensor, kWorkers> tensors_;
  uint64_t round_ = 0;
};

}  // namespace
}  // namespace gradkv

int main() {
  gradkv::OneHost host;
  for (int turn = -gradkv::kWarmup; turn < gradkv::kTurns; ++turn) {
    const double all_reduce = host.TimeAllReduce();
    const double loop = host.TimeLoop();
    if (turn >= 0) std::cout << all_reduce << " " << loop << "\n";
  }
}
