#include "cli/status_text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "tests/cli/parse_status.h"

namespace gradkv::cli {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(StatusText, KeepsTheRowsOfADaemonThatKnowsNoMore) {
  EXPECT_EQ(StatusAsText(ParseStatus(R"(
      self { id: 1 host: "a" address: "a:1" nic_bits_per_second: 4e8 }
      local_reduce: "trees" memory_reserved: 1024 memory_limit: 2048 coordinator: "a:1"
      daemons { id: 1 host: "a" address: "a:1" }
      jobs { name: "j" state: STATE_RUNNING world_size: 2 local_ranks: [0, 1] owned_share: 1
             keys: 3 rounds: 4 bytes_sent: 5 bytes_received: 6 })")),
            R"(daemon        a at a:1, 400 Mbit/s
local reduce  trees
memory        1 KiB reserved of 2 KiB
coordinator   a:1
daemons       1
              a at a:1 (this one)
jobs          1

job "j"
  state       running
  world size  2
  ranks here  0, 1
  sums here   100% of each tensor
  keys        3
  rounds      4
  network     5 B sent, 6 B received
)");
}

TEST(StatusText, ComparesEachDirectionWithTheBound) {
  const std::string text = StatusAsText(ParseStatus(R"(
      self { host: "a" address: "a:1" nic_bits_per_second: 1e10 }
      traffic { send_bits_per_second: 9.123e9 receive_bits_per_second: 5e8 }
      others { self { host: "b" address: "b:1" } traffic {} }
      others { self { host: "c" address: "c:1" } error { code: 4 message: "late" } })"));
  EXPECT_THAT(text, HasSubstr(R"(
throughput    a at a:1: 9.12 Gbit/s out, 500 Mbit/s in; 91% and 5% of 10 Gbit/s
              b at b:1: 0 Mbit/s out, 0 Mbit/s in; no --nic-speed to compare with
no answer     c at c:1: late
)"));
}

TEST(StatusText, JoinsOneCallsWaitsAcrossHosts) {
  const std::string text = StatusAsText(ParseStatus(R"(
      self { host: "a" }
      jobs { name: "j"
             waits { call: "barrier" ranks: -1 seconds: 1 }
             waits { call: "push" ranks: [0, 1] seconds: 3 absentees { rank: 2 }
                     absentees { rank: 5 host: "c" last_call: "pull" seconds_since: 41 } } }
      others { self { host: "b" }
               jobs { name: "j" waits { call: "push" ranks: [2, 4] seconds: 7 silent_hosts: "d" } } })"));
  EXPECT_THAT(text, testing::EndsWith(R"(
  waiting     ranks 0-2, 4 in push (7.0 s so far)
                for rank 5 on c, whose last call was pull, 41.0 s ago
                perhaps for d, whose daemon does not answer
  waiting     a reader in barrier (1.0 s so far)
                for data or the daemons
)"));
}

TEST(StatusText, SumsUpManyAbsentees) {
  v1::StatusReply status = ParseStatus(R"(jobs { waits { call: "push" ranks: 0 } })");
  for (int rank = 1; rank < 1000; ++rank) {
    status.mutable_jobs(0)->mutable_waits(0)->add_absentees()->set_rank(rank);
  }
  EXPECT_THAT(StatusAsText(status), testing::EndsWith("rank 8\n                for ranks 9-999\n"));
}

TEST(StatusText, ShowsAJobThatIsOnlyOnOtherDaemons) {
  const std::string text = StatusAsText(ParseStatus(R"(
      others { self { host: "helper" } jobs { name: "j" state: STATE_KEPT } }
      others { self { host: "b" }
               jobs { name: "j" state: STATE_FAILED detail: "why" local_ranks: 3 keys: 1
                      first_keys { key: "t" table {} tensor { dtype: DTYPE_FLOAT32 shape: 8 } } } })"));
  EXPECT_THAT(text, HasSubstr("jobs          0\n\non other daemons: job \"j\"\n"));
  EXPECT_THAT(text, HasSubstr("b: rank 3, sums 0%, failed: why\n"));
  EXPECT_THAT(text, HasSubstr("first keys  \"t\" rows of float32[8]\n"));
  EXPECT_THAT(text, Not(HasSubstr("ranks here")));
}

TEST(StatusText, NamesStayText) {
  const std::string text = StatusAsText(ParseStatus(R"(
      others { self { host: "\033h" }
               jobs { name: "\033j" first_keys { key: "\033k\n" }
                      waits { call: "\033c" silent_hosts: "\033s" absentees { last_call: "\033l" } } } })"));
  EXPECT_THAT(text, Not(HasSubstr("\033")));
  for (const char* name : {"h", "j", "k\\x0a", "c", "s", "l"}) {
    EXPECT_THAT(text, HasSubstr(absl::StrCat("\\x1b", name)));
  }
}

}  // namespace
}  // namespace gradkv::cli
