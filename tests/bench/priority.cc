// Reports the seconds of a large key's round, and of a small one's that begins during it.

#include <thread>

#include "absl/strings/str_cat.h"
#include "cli/bench/pattern.h"
#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int kUrgentTurns = 5;

// Long enough for the bulk to fill every queue and buffer on its way.
constexpr std::chrono::milliseconds kHeadStart{200};

class CheckedKey {
 public:
  CheckedKey(Client& kv, std::string name, int64_t bytes)
      : kv_(kv), name_(std::move(name)), x_(Checked(kv.Empty({bytes / int64_t{sizeof(float)}}))) {
    CHECK_OK(kv.Init(name_, x_));
  }

  void Fill() {
    cli::Pattern::OfRank(DType::kFloat32, kv_.rank(), kv_.world_size(), ++round_).Fill(bytes());
  }

  Future<> PushPull(int priority) { return kv_.PushPull(name_, x_, x_, {.priority = priority}); }

  void Check() const {
    const auto sum = cli::Pattern::OfSum(DType::kFloat32, kv_.world_size(), round_);
    CHECK_EQ(sum.CountWrongElements(bytes()), 0U) << name_;
  }

 private:
  std::span<std::byte> bytes() const { return std::as_writable_bytes(x_.values<float>()); }

  Client& kv_;
  std::string name_;
  Tensor x_;
  uint64_t round_ = 0;
};

}  // namespace

void TimePriority(Client& kv) {
  CheckedKey bulk(kv, "bulk", 64 << 20);
  CheckedKey small(kv, "small", 4 << 10);
  for (int turn = 0; turn < kUrgentTurns; ++turn) {
    for (const int priority : {1, 0}) {
      bulk.Fill();
      small.Fill();
      const double seconds = TimeTogether(kv, [&] {
        Future<> behind = bulk.PushPull(0);
        std::this_thread::sleep_for(kHeadStart);
        CHECK(!behind.Ready()) << "the bulk is no longer in the way";
        const Stopwatch watch;
        CHECK_OK(small.PushPull(priority).Wait());
        Report(absl::StrCat("small ", priority), watch.seconds());
        return behind;
      });
      Report(absl::StrCat("bulk ", priority), seconds);
      bulk.Check();
      small.Check();
    }
  }
}

}  // namespace gradkv::bench
