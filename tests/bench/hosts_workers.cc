// All the workers of the `hosts` benchmark, one thread for each daemon whose address is an
// argument. Does what each line of its input says, and answers with the seconds that it took:
//
//   fixed JOB | elastic JOB      connect, and for an elastic job step until all are dealt in
//   reduce BYTES TIMES CODEC     all-reduce; CODEC is none or one_bit
//   step TIMES WORKERS           commit steps of 4 KiB, with only the first so many workers
//   close

#include <algorithm>
#include <cmath>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int64_t kStepElements = 1024;

class Member {
 public:
  explicit Member(std::string address) : address_(std::move(address)) {}

  void Connect(const std::string& job, int rank, int size, bool elastic) {
    ConnectOptions options{.address = address_, .job = job, .rank = rank, .world_size = size};
    options.elastic = elastic;
    options.min_workers = elastic ? size - 1 : 1;  // One is to be lost.
    kv_ = Checked(Client::Connect(options));
    if (!elastic) return;
    CHECK_OK(kv_->Init("w", std::vector<float>(kStepElements)));
    steps_ = Checked(kv_->Steps("train", {.size = 1 << 16, .global_batch = size}));
    do {
      CommitStep();
    } while (kv_->world_size() < size);
  }

  void Reduce(int64_t bytes, int times, Codec codec) {
    std::vector<float> x(bytes / sizeof(float));
    const std::string name = std::to_string(bytes) + (codec == Codec::kNone ? "" : " compressed");
    for (int i = 0; i < times; ++i) {
      std::ranges::fill(x, 1);
      CHECK_OK(kv_->AllReduce(name, x, {.compression = {codec}}).Wait());
      const auto [least, most] = std::ranges::minmax(x);
      CHECK_LT(std::abs(least - kv_->world_size()) + std::abs(most - kv_->world_size()), 1e-3);
    }
  }

  void CommitStep() {
    std::vector<float> x(kStepElements, 1);
    for (bool committed = false; !committed;) {
      Step step = Checked(steps_->Next()).value();
      CHECK_OK(kv_->Push("w", x).Wait());
      committed = Checked(step.Commit());
    }
    CHECK_OK(kv_->Pull("w", x).Wait());
    CHECK_EQ(x.back(), kv_->world_size());
  }

  void Close() { CHECK_OK(kv_->Close()); }

 private:
  std::string address_;
  std::unique_ptr<Client> kv_;
  std::unique_ptr<StepStream> steps_;
};

void Obey(const std::string& line, Member& member, int rank, int size) {
  std::istringstream words(line);
  const auto next = [&words] {
    std::string word;
    words >> word;
    return word;
  };
  if (const std::string verb = next(); verb == "close") {
    member.Close();
  } else if (verb == "reduce") {
    const int64_t bytes = std::stoll(next());
    const int times = std::stoi(next());
    member.Reduce(bytes, times, next() == "none" ? Codec::kNone : Codec::kOneBit);
  } else if (verb == "step") {
    const int times = std::stoi(next());
    if (rank >= std::stoi(next())) return;
    for (int i = 0; i < times; ++i) member.CommitStep();
  } else {
    member.Connect(next(), rank, size, verb == "elastic");
  }
}

}  // namespace
}  // namespace gradkv::bench

int main(int argc, char** argv) {
  namespace bench = gradkv::bench;
  std::vector<bench::Member> members(argv + 1, argv + argc);
  const int size = argc - 1;
  for (std::string line; std::getline(std::cin, line);) {
    const bench::Stopwatch watch;
    std::vector<std::jthread> threads;
    threads.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([&, rank] { bench::Obey(line, members[rank], rank, size); });
    }
    threads.clear();
    std::cout << watch.seconds() << "\n" << std::flush;
  }
}
