#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/crc/crc32c.h"
#include "gtest/gtest.h"
#include "server/rows/row_table.h"
#include "tests/server/rows/lists.h"

namespace gradkv {
namespace {

constexpr RowInit kUniform = {RowInit::Distribution::kUniform, 0.5, 7};
constexpr RowInit kNormal = {RowInit::Distribution::kNormal, 0.1, 7};

// The rows with the ids from -count / 2 up.
std::string Unseen(const RowInit& init, const TensorSpec& row, int count) {
  MemoryBudget budget(0, "host");
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), -count / 2);
  return ReadRows(RowTable(row, init, budget), row, ids);
}

std::vector<float> UnseenFloats(const RowInit& init, int64_t width, int count) {
  return Decode(DType::kFloat32, Unseen(init, {DType::kFloat32, {width}}, count));
}

// Kolmogorov and Smirnov's statistic, which chance puts over 2 once in 1,500 times.
double Distance(std::vector<float> samples, double (*distribution)(double)) {
  std::ranges::sort(samples);
  const auto count = static_cast<double>(samples.size());
  double most = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    most = std::max(most, std::abs(distribution(samples[i]) - i / count));
  }
  return most * std::sqrt(count);
}

// A checkpoint that is loaded after a change here would read other values in its unseen rows.
TEST(InitialRows, AreAsCheckpointsExpect) {
  const auto checksum = [](const RowInit& init, DType dtype) {
    return static_cast<uint32_t>(absl::ComputeCrc32c(Unseen(init, {dtype, {131}}, 100)));
  };
  EXPECT_EQ(checksum(kUniform, DType::kFloat64), 0x5e69f363U);
  EXPECT_EQ(checksum(kUniform, DType::kFloat32), 0x8ec1780dU);
  EXPECT_EQ(checksum(kUniform, DType::kFloat16), 0x036cfaf7U);
  EXPECT_EQ(checksum(kNormal, DType::kFloat64), 0x205492d8U);
  EXPECT_EQ(checksum(kNormal, DType::kFloat32), 0xff03bea5U);
  EXPECT_EQ(checksum(kNormal, DType::kFloat16), 0x019b41daU);
}

TEST(InitialRows, FollowTheirDistributions) {
  EXPECT_EQ(Unseen(RowInit(), {DType::kFloat16, {3}}, 2), std::string(12, 0));
  for (const int64_t width : {1, 100}) {
    const int count = 200'000 / width;
    EXPECT_LT(Distance(UnseenFloats(kUniform, width, count), [](double x) { return x + 0.5; }), 2);
    EXPECT_LT(Distance(UnseenFloats(kNormal, width, count),
                       [](double x) { return std::erfc(-x / 0.1 / std::numbers::sqrt2) / 2; }),
              2);
  }
}

TEST(InitialRows, AreUnrelatedAcrossColumnsIdsAndSeeds) {
  constexpr int kCount = 50'000;
  RowInit init = {RowInit::Distribution::kNormal, 1, 0};
  const std::vector<float> values = UnseenFloats(init, 4, kCount + 1);
  ++init.seed;
  const std::vector<float> next_seed = UnseenFloats(init, 4, kCount + 1);
  for (const float* other : {&values[1], &values[2], &values[4], &next_seed[0], &next_seed[4]}) {
    const double product = std::inner_product(other, other + 4 * kCount, values.begin(), 0.0);
    EXPECT_LT(std::abs(product) / std::sqrt(4 * kCount), 4);
  }
}

TEST(InitialRows, DependOnNeitherWidthNorDType) {
  for (const RowInit& init : {kUniform, kNormal}) {
    const std::vector<float> wide = UnseenFloats(init, 200, 1);
    for (const int64_t width : {1, 63, 65}) {
      const std::vector<float> narrow(wide.begin(), wide.begin() + width);
      EXPECT_EQ(UnseenFloats(init, width, 1), narrow);
      EXPECT_EQ(Decode(DType::kFloat64, Unseen(init, {DType::kFloat64, {width}}, 1)), narrow);
      EXPECT_EQ(Unseen(init, {DType::kBFloat16, {width}}, 1), Encode(DType::kBFloat16, narrow));
    }
  }
}

}  // namespace
}  // namespace gradkv
