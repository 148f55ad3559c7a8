// Every kind of call on device memory, with each result checked.

#include <optional>
#include <vector>

#include "client/client.h"
#include "tests/gpu/checks.h"
#include "tests/gpu/operand.h"
#include "tests/gpu/verdict.h"

namespace gradkv::check {
namespace {

constexpr size_t kSeveralChunks = 200'003;

class Worker {
 public:
  Worker(Client& kv, std::optional<int> gpu, Operand::Memory memory, int first_round)
      : kv_(kv), gpu_(gpu), memory_(memory), round_(first_round) {}

  void Sum(DType dtype, size_t count) {
    Operand x = Make(dtype, count);
    x.Write(Mine(++round_));
    Must(kv_.AllReduce("sum", x.view()).Wait());
    x.Expect(Total(round_), "the sum");
  }

  // Rank r has weight r + `least`. With weight 0 it holds NaNs, which must not be read.
  void Mean(DType dtype, double least, double tolerance) {
    const int size = kv_.world_size();
    const auto weight = [&](int rank) { return rank + least; };
    Operand x = Make(dtype, kSeveralChunks);
    x.Write(Mine(++round_));
    if (weight(kv_.rank()) == 0) x.Spoil();
    const AllReduceOptions options{.reduce = Reduce::kMean, .weight = weight(kv_.rank())};
    Must(kv_.AllReduce("mean", x.view(), options).Wait());
    const Pattern mean = [&](size_t i) {
      double sum = 0;
      double total = 0;
      for (int rank = 0; rank < size; ++rank) {
        sum += weight(rank) * Contribution(rank, round_)(i);
        total += weight(rank);
      }
      return sum / total;
    };
    x.Expect(mean, "the weighted mean", tolerance);
  }

  void Train() {
    Operand w = Make(DType::kFloat32, kSeveralChunks);
    Operand g = Make(DType::kFloat32, kSeveralChunks);
    const int start = ++round_;
    const Pattern trained = [&](size_t i) {
      double value = Contribution(0, start)(i);
      for (int round = start + 1; round <= round_; ++round) value -= Total(round)(i);
      return value;
    };
    w.Write(Mine(start));
    Must(kv_.Init("w", w.view(), {.optimizer = Sgd{.lr = 1}}));

    g.Write(Mine(++round_));
    const Future<> pushed = kv_.Push("w", g.view());
    if (memory_ == Operand::Memory::kOwn) g.Spoil();  // The push has its copy.
    Must(kv_.Pull("w", w.view()).Wait());
    Must(pushed.Wait());
    w.Expect(trained, "the pull");

    g.Write(Mine(++round_));
    Must(kv_.PushPull("w", g.view(), w.view()).Wait());
    w.Expect(trained, "the push and pull");
    Must(kv_.Delete("w").Wait());
  }

  void ManySmall() {
    constexpr size_t kNames = 64;
    constexpr size_t kCount = 37;
    Operand x = Make(DType::kFloat32, kNames * kCount);
    x.Write(Mine(++round_));
    std::vector<Future<>> futures;
    for (size_t i = 0; i < kNames; ++i) {
      const size_t name = (i + 7 * kv_.rank()) % kNames;  // Each rank has its own order.
      futures.push_back(kv_.AllReduce(absl::StrCat(name), x.Slice(name * kCount, kCount)));
    }
    for (const Future<>& future : futures) Must(future.Wait());
    x.Expect(Total(round_), "the small sums");
  }

 private:
  Operand Make(DType dtype, size_t count) const { return {kv_, gpu_, memory_, dtype, count}; }
  Pattern Mine(int round) const { return Contribution(kv_.rank(), round); }
  Pattern Total(int round) const { return SumOverRanks(kv_.world_size(), round); }

  Client& kv_;
  const std::optional<int> gpu_;
  const Operand::Memory memory_;
  int round_;
};

}  // namespace

void Work(const Workload& workload) {
  const std::unique_ptr<Client> kv = Must(Client::Connect());
  const bool on_cpu =
      workload.gpus == 0 || (workload.cpu_every != 0 && kv->rank() % workload.cpu_every == 0);
  const auto gpu = on_cpu ? std::nullopt : std::optional(kv->rank() % workload.gpus);
  for (const auto memory : {Operand::Memory::kEmpty, Operand::Memory::kOwn}) {
    Worker worker(*kv, gpu, memory, 100 * static_cast<int>(memory));
    for (const DType dtype : kAllDTypes) worker.Sum(dtype, kSeveralChunks);
    worker.Sum(DType::kFloat16, 1);
    worker.Sum(DType::kFloat32, workload.bytes / sizeof(float) + 1);
    worker.Mean(DType::kFloat32, 1, 1e-5);
    worker.Mean(DType::kBFloat16, 1, (kv->world_size() + 4) / 64.0);  // Each hop rounds.
    if (kv->world_size() > 1) worker.Mean(DType::kFloat32, 0, 1e-5);  // Never by NCCL.
    worker.Train();
    worker.ManySmall();
  }
  Must(kv->Close());
  Pass("all results are right");
}

}  // namespace gradkv::check
