#include "cli/doctor/judge.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/doctor/itinerary.h"
#include "proto/version.h"
#include "tests/cli/parse_status.h"

namespace gradkv::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

// Each finding that is not ok, as printed.
std::vector<std::string> Complaints(const Findings& findings) {
  std::vector<std::string> complaints;
  for (const Finding& finding : findings) {
    EXPECT_EQ(finding.advice.empty(), finding.level == Finding::Level::kOk) << finding.text;
    if (finding.level != Finding::Level::kOk) complaints.push_back(FindingsAsText({finding}));
  }
  return complaints;
}

auto Says(const std::string& level, const auto&... phrases) {
  return AllOf(StartsWith(level), HasSubstr(phrases)...);
}

// Daemons h0, h1... that all reach each other. Each text is merged into one's DaemonInfo.
ClusterFacts Healthy(const std::vector<std::string>& changes) {
  v1::StatusReply status;
  for (const std::string& change : changes) {
    const int i = status.daemons_size();
    v1::DaemonInfo& daemon = *status.add_daemons();
    daemon.set_id(i + 1);
    daemon.set_host(absl::StrCat("h", i));
    daemon.set_address(absl::StrCat("h", i, ":7"));
    daemon.set_version(kVersion);
    daemon.set_protocol(kProtocol);
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(change, &daemon));
    *(i == 0 ? status : *status.add_others()).mutable_self() = daemon;
  }
  ClusterFacts facts{.daemon = {"unix:s"}, .status = status, .ways = WaysToTry(status)};
  for (Way& way : facts.ways) way.probe = v1::ProbeReply();
  return facts;
}

std::vector<std::string> Complaints(const ClusterFacts& facts) {
  return Complaints(JudgeCluster(facts));
}

TEST(JudgeCluster, HealthyOnesGetNoComplaint) {
  EXPECT_THAT(Complaints(Healthy({"", "", ""})), IsEmpty());
  EXPECT_THAT(Complaints(Healthy({"address: ''"})), IsEmpty());
  EXPECT_THAT(Complaints(Healthy({"address: '127.0.0.1:1'", "host: 'h0' address: '[::1]:2'"})),
              IsEmpty());
}

TEST(JudgeCluster, AdviceFollowsTheRefusal) {
  const auto refused = [](const absl::Status& why) {
    return Complaints(ClusterFacts{.daemon = {"h:7", why}});
  };
  EXPECT_THAT(refused(absl::UnauthenticatedError("")),
              ElementsAre(Says("problem", "--token-file")));
  EXPECT_THAT(refused(absl::FailedPreconditionError("speaks 2-3")),
              ElementsAre(Says("problem", "speaks 2-3", "upgrade")));
  EXPECT_THAT(refused(absl::DeadlineExceededError("")), ElementsAre(Says("problem", "firewall")));
}

TEST(JudgeCluster, OtherReleasesAreNamed) {
  EXPECT_THAT(Complaints(Healthy({"", "version: '' protocol: 0", "version: '9.0.0' protocol: 4"})),
              ElementsAre(Says("warning", "h2 at h2:7 is 9.0.0 (protocol 4)"),
                          Says("warning", "h1 at h1:7 is one before 0.1.0 (protocol 0)")));
}

TEST(JudgeCluster, AddressesThatLeadElsewhere) {
  EXPECT_THAT(Complaints(Healthy({"", "address: '127.0.1.1:7'"})),
              ElementsAre(Says("problem", "h1 advertises 127.0.1.1:7", "--advertise")));
  EXPECT_THAT(Complaints(Healthy({"", "address: 'h0:7'"})),
              ElementsAre(Says("problem", "h0, h1 all advertise h0:7")));
  ClusterFacts first = Healthy({"address: '127.0.1.1:7'"});
  first.status->set_coordinator("h0:7");
  EXPECT_THAT(Complaints(first), ElementsAre(Says("warning", "127.0.1.1:7")));
}

TEST(JudgeCluster, AnyDaemonsLossOfEtcd) {
  ClusterFacts facts = Healthy({"", ""});
  facts.status->mutable_others(0)->MergeFrom(
      ParseStatus("coordinator: 'http://e:1' coordinator_error: 'no leader'"));
  EXPECT_THAT(Complaints(facts), ElementsAre(Says("problem", "h1 at", "no leader", "--etcd")));
}

TEST(JudgeCluster, OneFindingForAllWaysToAHost) {
  ClusterFacts facts = Healthy(std::vector<std::string>(6));
  for (Way& way : facts.ways) {
    if (way.to.host() == "h5") way.probe = absl::UnavailableError("refused");
  }
  EXPECT_THAT(Complaints(facts),
              ElementsAre(Says("problem", "and 2 more cannot reach h5 at h5:7: refused")));
  EXPECT_THAT(WaysToTime(*facts.status, facts.ways), SizeIs(5));
}

TEST(JudgeCluster, WhatCannotBeTriedIsNoProblem) {
  ClusterFacts facts = Healthy({"", ""});
  facts.ways[0].probe = absl::UnimplementedError("");
  facts.ways[1].probe = absl::PermissionDeniedError("");
  EXPECT_THAT(Complaints(facts),
              ElementsAre(Says("warning", "upgrade"), Says("warning", "read-only")));
}

TEST(Itinerary, GrowsWithTheClusterNotItsSquare) {
  EXPECT_THAT(Healthy({""}).ways, SizeIs(1));
  EXPECT_THAT(Healthy(std::vector<std::string>(16)).ways, SizeIs(16 * 15));
  EXPECT_THAT(Healthy(std::vector<std::string>(100)).ways, SizeIs(100 * kMostDestinations));
}

TEST(Itinerary, TimesFastHostsAgainstEachOther) {
  const std::string slow = "nic_bits_per_second: 1e9";
  const ClusterFacts facts = Healthy({slow, "nic_bits_per_second: 1e10", slow, ""});
  std::vector<std::string> ways;
  for (const Way& way : WaysToTime(*facts.status, facts.ways)) {
    ways.push_back(way.from.host() + way.to.host());
  }
  EXPECT_THAT(ways, ElementsAre("h0h2", "h2h1", "h1h3", "h3h0"));
}

std::vector<std::string> Measured(double speed, double first, double second, bool busy = false) {
  ClusterFacts facts = Healthy({absl::StrCat("nic_bits_per_second: ", first),
                                absl::StrCat("nic_bits_per_second: ", second)});
  facts.speeds = {facts.ways[0]};
  facts.speeds[0].probe->set_bits_per_second(speed);
  if (busy) facts.running_job = "j";
  return Complaints(facts);
}

TEST(JudgeBandwidth, TheSlowerEndIsTheBound) {
  EXPECT_THAT(Measured(9e8, 1e9, 1e10), IsEmpty());
  EXPECT_THAT(Measured(9e8, 1e10, 1e10),
              ElementsAre(Says("problem", "900 Mbit/s, 9% of the 10 Gbit/s", "lower --nic-speed")));
  EXPECT_THAT(Measured(9e8, 1e10, 0), ElementsAre(Says("problem", "9% of the 10 Gbit/s")));
  EXPECT_THAT(Measured(9e9, 1e9, 1e9), ElementsAre(Says("warning", "raise --nic-speed")));
}

TEST(JudgeBandwidth, OnlyASlowLinkNeedsItsSpeedStated) {
  EXPECT_THAT(Measured(9e9, 0, 0), IsEmpty());
  EXPECT_THAT(Measured(9e8, 0, 0), ElementsAre(Says("warning", "give these daemons")));
}

TEST(JudgeBandwidth, DoubtfulMeasurementIsNoProblem) {
  EXPECT_THAT(Measured(2e10, 1e11, 1e11), ElementsAre(Says("warning", "one connection")));
  EXPECT_THAT(Measured(1e8, 1e9, 1e9, true), ElementsAre(Says("warning", "measure again")));
}

TEST(JudgeBandwidth, BulkDataThatDoesNotPass) {
  ClusterFacts facts = Healthy({"", ""});
  facts.speeds = {{facts.ways[0].from, facts.ways[0].to, absl::DeadlineExceededError("stalled")}};
  EXPECT_THAT(Complaints(facts), ElementsAre(Says("problem", "stalled", "MTU")));
}

MachineFacts TwoGpus() {
  const CudaGpu gpu{.architecture = 80, .can_access = {true, true}};
  return {.gpus = std::vector{gpu, gpu}, .nccl_version = "2.27.3"};
}

TEST(JudgeMachine, NoGpuIsFineUnlessOneIsExpected) {
  MachineFacts facts{.gpus = absl::UnavailableError("none"),
                     .nccl_version = absl::UnavailableError("absent")};
  EXPECT_THAT(Complaints(JudgeMachine(facts, false)), IsEmpty());
  EXPECT_THAT(Complaints(JudgeMachine(facts, true)), ElementsAre(Says("warning", "no GPU")));
  facts.visible_devices = "3";
  EXPECT_THAT(Complaints(JudgeMachine(facts, false)),
              ElementsAre(Says("warning", "CUDA_VISIBLE_DEVICES is 3")));
  facts.gpus = absl::InternalError("driver too old");
  EXPECT_THAT(Complaints(JudgeMachine(facts, false)),
              ElementsAre(Says("problem", "driver too old", "nvidia-smi")));
}

TEST(JudgeMachine, GpusThatFallShort) {
  MachineFacts facts = TwoGpus();
  EXPECT_THAT(Complaints(JudgeMachine(facts, true)), IsEmpty());
  (*facts.gpus)[1] = {.architecture = 52, .can_access = {false, true}};
  facts.links = absl::UnavailableError("no NVML");
  EXPECT_THAT(
      Complaints(JudgeMachine(facts, true)),
      ElementsAre(Says("problem", "GPU 1 is sm_52"), Says("warning", "no NVML", "--topology"),
                  Says("warning", "1 of 1 pairs")));
}

TEST(JudgeMachine, NcclIsMissedOnlyIfAskedFor) {
  MachineFacts facts = TwoGpus();
  facts.nccl_version = absl::UnavailableError("too old");
  EXPECT_THAT(Complaints(JudgeMachine(facts, false)), IsEmpty());
  EXPECT_THAT(Complaints(JudgeMachine(facts, true)),
              ElementsAre(Says("problem", "too old", "LD_LIBRARY_PATH")));
}

}  // namespace
}  // namespace gradkv::cli
