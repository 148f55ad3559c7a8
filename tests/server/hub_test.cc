// Fixed jobs that are large enough to have a hub.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "tests/server/scripting.h"

namespace gradkv {
namespace {

using ::testing::HasSubstr;

Simulation::Options OneRankEach(int hosts, int helpers = 0) {
  Simulation::Options options;
  for (int rank = 0; rank < hosts; ++rank) options.ranks.push_back({rank});
  options.ranks.resize(hosts + helpers);
  return options;
}

void CloseRanks(Simulation& job, int first, int end) {
  for (int rank = first; rank < end; ++rank) Send(job, rank, Verb::kClose);
  job.Run();
}

TEST(Hub, IsOnlyInALargeViewWhoseDaemonsAllKnowOfIt) {
  EXPECT_FALSE(Simulation(OneRankEach(4)).protocol(0).view().has_hub());
  EXPECT_TRUE(Simulation(OneRankEach(3, 2)).protocol(0).view().has_hub());

  Simulation::Options mixed = OneRankEach(8);
  mixed.released_host = 5;
  Simulation job(mixed);
  job.HoldBack([](int, const peer::Message& message) { return message.has_departure_list(); });
  CloseRanks(job, 0, 8);
  EXPECT_EQ(job.pairs_linked(), 8 * 7);
  for (int host = 0; host < 8; ++host) EXPECT_TRUE(job.protocol(host).over());
}

TEST(Hub, EndsAJobWithMessagesAndLinksInProportionToItsHosts) {
  for (const int hosts : {8, 32}) {
    Simulation job(OneRankEach(hosts));
    CloseRanks(job, 0, hosts);
    EXPECT_EQ(job.messages_sent(), 4 * (hosts - 1));
    EXPECT_EQ(job.pairs_linked(), 2 * (hosts - 1));
    for (int host = 0; host < hosts; ++host) EXPECT_TRUE(job.protocol(host).over());
  }
}

TEST(Hub, PassesOnTheSearchForAMissingRank) {
  constexpr int kHosts = 16;
  Simulation job(OneRankEach(kHosts));
  std::vector<Ticket> barriers;
  for (int rank = 0; rank < kHosts; ++rank) {
    if (rank != 9) barriers.push_back(Send(job, rank, Verb::kBarrier));
  }
  job.Run();
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(barriers, testing::Each(Failed(absl::StatusCode::kDeadlineExceeded,
                                             HasSubstr("no barrier from rank 9"))));
  EXPECT_LE(job.pairs_linked(), 3 * (kHosts - 1));  // With the barrier's own.
}

TEST(Hub, TellsOfALeaveAtOnceAndOfACloseByTheNextTick) {
  Simulation job(OneRankEach(6));
  Send(job, 5, Verb::kLeave);
  std::vector<Ticket> barriers(5);
  for (int rank = 0; rank < 5; ++rank) barriers[rank] = Send(job, rank, Verb::kBarrier);
  job.Run();
  EXPECT_THAT(barriers, testing::Each(Succeeded()));

  const Ticket in_vain = Send(job, 2, Verb::kBarrier);
  CloseRanks(job, 3, 4);
  EXPECT_TRUE(job.protocol(0).needs_ticks());
  job.Advance(absl::Milliseconds(100));
  EXPECT_THAT(in_vain, Failed(absl::StatusCode::kAborted, HasSubstr("rank 3 (host h3) closed")));
}

// The first to finish may exit, and a helper that was still in the job would take that for a loss.
TEST(Hub, LetsNobodyFinishBeforeAHelperHasHeardOfAllCloses) {
  Simulation job(OneRankEach(4, 1));
  job.HoldBack([](int to, const peer::Message&) { return to == 4; });
  CloseRanks(job, 0, 4);
  for (int host = 0; host < 5; ++host) EXPECT_FALSE(job.protocol(host).over());
  job.HoldBack(nullptr);
  job.Run();
  for (int host = 0; host < 5; ++host) EXPECT_TRUE(job.protocol(host).over());
}

TEST(Hub, PassesOnALossThatNoLongerMattersToItself) {
  Simulation job(OneRankEach(6));
  job.HoldBack([](int to, const peer::Message&) { return to == 4; });
  CloseRanks(job, 0, 6);
  job.KillHost(4);
  job.Run();
  for (const int host : {0, 1, 2, 3, 5}) {
    EXPECT_TRUE(job.protocol(host).over());
    EXPECT_EQ(job.protocol(host).failure(), absl::OkStatus());
  }
}

}  // namespace
}  // namespace gradkv
