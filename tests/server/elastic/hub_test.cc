// Views that are large enough to have a hub.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "tests/server/elastic/rig.h"

namespace gradkv::sim {
namespace {

MATCHER(HasCommitted, "") {
  *result_listener << arg->status();
  return arg->status().ok() && arg->reply->outcome().committed();
}

class Crowd : public Rig {
 public:
  Crowd(int size, uint64_t seed) : Rig({.seed = seed}), hosts_(size) {
    std::iota(hosts_.begin(), hosts_.end(), 0);
    Begin(size);
    Open(hosts_);
  }
  ~Crowd() { EXPECT_EQ(cluster().violation(), ""); }

  const std::vector<int>& hosts() const { return hosts_; }

  // The host that has this place in the view.
  int At(int place) {
    return cluster().Find(cluster().succession().view().hosts(place).daemon().id()).host();
  }

  size_t Sum(size_t (Daemon::*count)() const) {
    size_t sum = 0;
    for (const Daemon& daemon : cluster().daemons()) sum += std::invoke(count, daemon);
    return sum;
  }

  // Runs until a view has just the other hosts, for at most so many liveness timeouts.
  bool GoesOnWithout(const std::set<int>& lost, double timeouts) {
    const auto has_gone_on = [&] {
      const int size = cluster().succession().view().hosts_size();
      for (int place = 0; place < size; ++place) {
        if (lost.contains(At(place))) return false;
      }
      return size + lost.size() == hosts_.size();
    };
    return cluster().RunUntil(has_gone_on, timeouts * kLivenessTimeout);
  }

  void CutOff(const std::set<int>& side) {
    for (const int inside : side) {
      for (const int outside : hosts_) {
        if (side.contains(outside)) continue;
        cluster().SetCut(inside, outside, true);
        cluster().SetCut(outside, inside, true);
      }
    }
  }

 private:
  std::vector<int> hosts_;
};

TEST(ElasticHub, AStepAndItsViewCostInProportionToTheHosts) {
  for (const int size : {6, 12}) {
    Crowd job(size, 0);
    EXPECT_LE(job.Sum(&Daemon::links), 4 * size);  // The handover has made no others.
    job.PushAndCommit(job.hosts(), 1);
    const size_t before = job.Sum(&Daemon::messages_sent);
    job.Open(job.hosts());
    EXPECT_THAT(job.PushAndCommit(job.hosts(), 1), testing::Each(HasCommitted()));
    EXPECT_EQ(job.Sum(&Daemon::messages_sent) - before, 6 * (size - 1));
    EXPECT_LE(job.Sum(&Daemon::watched_links), 4 * size);
    EXPECT_EQ(job.Pull(size - 1), -2 * size);
  }
}

class Crowded : public testing::TestWithParam<int> {
 protected:
  static constexpr int kSize = 9;

  Crowd job_{kSize, static_cast<uint64_t>(GetParam())};
};

TEST_P(Crowded, CollectivesGoOnWithoutTheHostsThatHaveCommitted) {
  std::vector<int> counts(kSize);
  for (int& count : counts) count = static_cast<int>(job_.cluster().agenda().Below(4));
  std::vector<std::vector<Ticket>> sums(4);
  std::vector<Ticket> commits;
  for (const int host : job_.hosts()) {
    for (int round = 0; round < counts[host]; ++round) {
      sums[round].push_back(job_.worker(host).Submit(
          MakeCall(Verb::kAllReduce, std::string(1 + round, 'x'), 40), Values(40, 1)));
    }
    if (host % 3 == 1) job_.Push(host, 1);
    commits.push_back(job_.Commit(host));
  }
  for (const Ticket& commit : commits) ASSERT_THAT(job_.Await(commit), HasCommitted());
  for (const std::vector<Ticket>& round : sums) {
    for (const Ticket& sum : round) EXPECT_EQ(sum->values, Values(40, round.size()));
  }
  for (const int host : job_.hosts()) EXPECT_EQ(job_.Pull(host), -3);
}

// Their leases last two liveness timeouts, so only the others' votes can do it in time.
TEST_P(Crowded, KilledDaemonsAreEvictedWithNoTimeout) {
  const std::set<int> lost = {job_.At(GetParam() % kSize), job_.At(GetParam() / 3 % kSize)};
  for (const int host : lost) job_.cluster().at(host).Kill();
  EXPECT_TRUE(job_.GoesOnWithout(lost, 0.5));
}

TEST_P(Crowded, FrozenDaemonsAreEvictedWhenTheirLeasesEnd) {
  const std::set<int> lost = {job_.At(GetParam() % kSize), job_.At(GetParam() / 3 % kSize)};
  for (const int host : lost) job_.cluster().at(host).SetFrozen(true);
  EXPECT_TRUE(job_.GoesOnWithout(lost, 1.25 * absl::FDivDuration(kLease, kLivenessTimeout) + 0.25));
}

TEST_P(Crowded, TheSmallerSideOfAPartitionLoses) {
  std::set<int> side;
  for (int i = 0; i <= GetParam() % 4; ++i) {
    side.insert(job_.At(static_cast<int>(job_.cluster().agenda().Below(kSize))));
  }
  job_.CutOff(side);
  EXPECT_TRUE(job_.GoesOnWithout(side, 5.5));
}

INSTANTIATE_TEST_SUITE_P(, Crowded, testing::Range(0, 27));

}  // namespace
}  // namespace gradkv::sim
