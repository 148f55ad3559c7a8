#ifndef GRADKV_TESTS_TENSOR_EVERY_TARGET_H_
#define GRADKV_TESTS_TENSOR_EVERY_TARGET_H_

#include <array>
#include <cstdint>
#include <random>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tensor/dtype.h"

namespace gradkv {

inline constexpr std::array kFloatDTypes = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                            DType::kBFloat16};

// A fixture whose tests run once for each SIMD target that this CPU supports.
class EveryTarget : public testing::TestWithParam<int64_t> {
 protected:
  EveryTarget() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~EveryTarget() override { hwy::SetSupportedTargetsForTest(0); }

  // What `compute` returns on the plainest target.
  template <typename Compute>
  auto OnBaseline(Compute compute) {
    hwy::SetSupportedTargetsForTest(0);
    hwy::SetSupportedTargetsForTest(hwy::SupportedAndGeneratedTargets().back());
    auto result = compute();
    hwy::SetSupportedTargetsForTest(GetParam());
    return result;
  }

  std::mt19937 random_{1};
};

}  // namespace gradkv

#define GRADKV_TEST_ON_EVERY_TARGET(suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(Targets, suite, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return hwy::TargetName(target.param); })

#endif  // GRADKV_TESTS_TENSOR_EVERY_TARGET_H_
