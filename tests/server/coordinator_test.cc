#include "server/cluster/coordinator.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/cluster/pacing.h"

namespace gradkv {
namespace {

constexpr int kAttendees = 32;

class Ear final : public Sender<peer::ClusterState> {
 public:
  void Send(peer::ClusterState state) override {
    const absl::MutexLock lock(mutex_);
    states_.push_back(std::move(state));
  }
  void Close(const absl::Status&) override {}

  size_t count() {
    const absl::MutexLock lock(mutex_);
    return states_.size();
  }

  bool Hears(const auto& wanted) {
    const absl::MutexLock lock(mutex_);
    const auto heard = [&] { return !states_.empty() && wanted(states_.back()); };
    return mutex_.AwaitWithTimeout(absl::Condition(&heard), absl::Minutes(1));
  }

 private:
  absl::Mutex mutex_;
  std::vector<peer::ClusterState> states_;
};

class Coordinating : public testing::Test {
 protected:
  Coordinating() : streams_(kAttendees) {
    for (int i = 0; i < kAttendees; ++i) {
      loop_.Run([this, i, ear = ears_.emplace_back(std::make_shared<Ear>())] {
        streams_[i] = coordinator_.Accept(ear);
        peer::Attendance message;
        message.mutable_daemon()->set_id(i + 1);
        streams_[i].on_message(message);
      });
    }
    for (const auto& ear : ears_) {
      EXPECT_TRUE(ear->Hears([](const auto& state) { return state.daemons_size() == kAttendees; }));
    }
  }

  ~Coordinating() override { loop_.Stop(); }

  // Returns when the first attendee has its answer.
  void Swap(uint64_t revision) {
    peer::Attendance message;
    message.mutable_swap()->set_name("job");
    message.mutable_swap()->set_revision(revision);
    message.mutable_swap()->add_waiting();
    loop_.Run([this, message] { streams_[0].on_message(message); });
    ++swaps_;
    EXPECT_TRUE(
        ears_[0]->Hears([this](const auto& state) { return state.swaps_seen() == swaps_; }));
  }

  void AwaitRevision(uint64_t revision) {
    for (const auto& ear : ears_) {
      EXPECT_TRUE(ear->Hears([revision](const auto& state) {
        return state.jobs_size() == 1 && state.jobs(0).revision() == revision;
      }));
    }
  }

  ThreadPool pool_{1};
  EventLoop loop_{pool_};
  Coordinator coordinator_{loop_};
  std::vector<std::shared_ptr<Ear>> ears_;
  std::vector<Receiver<peer::Attendance>> streams_;
  uint64_t swaps_ = 0;
};

TEST_F(Coordinating, ARefusedSwapIsAnsweredOnlyToItsSender) {
  const size_t before = ears_[1]->count();
  for (int i = 0; i < 10; ++i) Swap(/*revision=*/99);
  Swap(/*revision=*/0);
  AwaitRevision(1);
  EXPECT_EQ(ears_[1]->count(), before + 1);
}

TEST_F(Coordinating, OthersHearTheLastOfManyChangesAndNoFasterThanThePace) {
  const size_t before = ears_[1]->count();
  const absl::Time start = SteadyNow();
  for (uint64_t revision = 0; revision < 100; ++revision) Swap(revision);
  AwaitRevision(100);
  EXPECT_LE(ears_[1]->count() - before,
            1 + (SteadyNow() - start) / TimeBetweenAnnouncements(kAttendees));
}

TEST(Pacing, NeverDelaysASmallCluster) {
  EXPECT_EQ(TimeBetweenAnnouncements(4), absl::ZeroDuration());
  for (int swaps = 1; swaps < 100; ++swaps) {
    EXPECT_EQ(LongestPauseAfter(swaps, 4), absl::ZeroDuration());
    EXPECT_LE(LongestPauseAfter(swaps, 32), LongestPauseAfter(8, 32));
  }
}

}  // namespace
}  // namespace gradkv
