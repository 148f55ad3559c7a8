#include "tensor/spec.h"

#include <cmath>
#include <cstdint>
#include <limits>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gradkv {
namespace {

using ::testing::HasSubstr;

std::string Problem(DType dtype, Shape shape) {
  return std::string(TensorSpec{dtype, std::move(shape)}.Validate().message());
}

TEST(TensorSpecTest, CountsElementsAndBytes) {
  EXPECT_EQ((TensorSpec{DType::kFloat16, {2, 3}}.bytes()), 12);
  EXPECT_EQ((TensorSpec{DType::kInt64, {}}.bytes()), 8);
  EXPECT_EQ((TensorSpec{DType::kFloat32, {4, 0, 5}}.elements()), 0);
  EXPECT_EQ((TensorSpec{DType::kFloat32, {1 << 20, 1 << 20}}.bytes()), size_t{1} << 42);
  EXPECT_EQ((TensorSpec{DType::kBFloat16, {2, 3}}.ToString()), "bfloat16[2, 3]");
}

TEST(TensorSpecTest, AcceptsShapesUpToTheLimits) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(Problem(DType::kFloat32, {}), "");
  EXPECT_EQ(Problem(DType::kFloat32, {kHuge, kHuge, 0}), "");
  EXPECT_EQ(Problem(DType::kFloat32, {kMaxTensorBytes / 4}), "");
  EXPECT_EQ(Problem(DType::kFloat32, Shape(kMaxDimensions, 1)), "");
}

TEST(TensorSpecTest, NamesWhatIsWrong) {
  EXPECT_THAT(Problem(DType::kFloat32, {0, -1}), HasSubstr("negative"));
  EXPECT_THAT(Problem(DType::kFloat32, {kMaxTensorBytes / 4 + 1}), HasSubstr("over the limit"));
  EXPECT_THAT(Problem(DType::kInt64, {1 << 30, int64_t{1} << 31}), HasSubstr("over the limit"));
  EXPECT_THAT(Problem(DType::kFloat32, Shape(kMaxDimensions + 1, 1)), HasSubstr("33 dimensions"));
}

TEST(UpdateRuleTest, IntegersCanOnlyBeSummed) {
  const UpdateRule mean{.reduce = Reduce::kMean};
  const UpdateRule sgd{.optimizer = Sgd{0.1}};
  EXPECT_TRUE(UpdateRule{}.Validate(DType::kInt32).ok());
  EXPECT_TRUE(mean.Validate(DType::kFloat16).ok());
  EXPECT_THAT(mean.Validate(DType::kInt32).message(), HasSubstr("a mean"));
  EXPECT_THAT(sgd.Validate(DType::kInt64).message(), HasSubstr("an optimizer"));
}

TEST(UpdateRuleTest, RefusesALearningRateThatMakesNoSense) {
  for (const double lr : {-0.1, HUGE_VAL, std::nan("")}) {
    EXPECT_THAT(UpdateRule{.optimizer = Sgd{lr}}.Validate(DType::kFloat32).message(),
                HasSubstr("lr must be"));
  }
  EXPECT_TRUE(UpdateRule{.optimizer = Sgd{0}}.Validate(DType::kFloat32).ok());
}

TEST(UpdateRuleTest, RatesThatDifferReadDifferently) {
  const UpdateRule rule{Reduce::kMean, Sgd{0.1}};
  EXPECT_EQ(rule.ToString(), "mean, Sgd(lr=0.1)");
  EXPECT_NE((UpdateRule{Reduce::kMean, Sgd{std::nextafter(0.1, 1)}}.ToString()), rule.ToString());
}

}  // namespace
}  // namespace gradkv
