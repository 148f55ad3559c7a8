#include "server/exchange/traffic.h"

#include <gtest/gtest.h>

namespace gradkv {
namespace {

TEST(Traffic, RatesAreOfTheLastFiveWholeSeconds) {
  const auto at = [](double seconds) { return absl::UnixEpoch() + absl::Seconds(seconds); };
  Traffic whole;
  Traffic job(&whole);
  for (int second = 100; second < 110; ++second) job.OnSent(1000, at(second + 0.5));
  whole.OnReceived(50, at(108.9));

  EXPECT_EQ(job.Describe(at(109.9)).send_bits_per_second(), 8000);
  EXPECT_EQ(job.Describe(at(114)).send_bits_per_second(), 1600);
  EXPECT_EQ(job.Describe(at(115)).send_bits_per_second(), 0);
  EXPECT_EQ(job.Describe(at(109)).bytes_received(), 0);
  EXPECT_EQ(whole.Describe(at(109)).receive_bits_per_second(), 80);
  EXPECT_EQ(whole.Describe(at(200)).bytes_sent(), 10000);
}

}  // namespace
}  // namespace gradkv
