#include "tensor/tensor.h"

#include <array>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "gtest/gtest.h"

namespace gradkv {
namespace {

static_assert(std::is_convertible_v<std::vector<float>, ConstTensorView>);
static_assert(std::is_convertible_v<TensorView, ConstTensorView>);
static_assert(!std::is_convertible_v<std::vector<float>, TensorView>);
static_assert(!std::is_convertible_v<ConstTensorView, TensorView>);
static_assert(!std::is_convertible_v<std::vector<char>&, ConstTensorView>);

TEST(TensorViewTest, TakesItsSpecFromTheElements) {
  std::vector<int64_t> vector(5);
  const TensorView flat = vector;
  EXPECT_EQ(flat.spec.ToString(), "int64[5]");
  EXPECT_EQ(static_cast<void*>(flat.data), vector.data());

  const std::array<BFloat16, 6> array{};
  EXPECT_EQ(ConstTensorView(array.data(), {2, 3}).spec.ToString(), "bfloat16[2, 3]");
  EXPECT_EQ(TensorView().spec.elements(), 0);
}

TEST(TensorTest, CopiesAndViewsShareTheElements) {
  Tensor copy;
  EXPECT_TRUE(copy.values<float>().empty());
  {
    const Tensor tensor({DType::kFloat64, {2, 2}});
    copy = tensor;
    tensor.values<double>()[3] = 2.5;
  }
  EXPECT_EQ(copy.values<double>().size(), 4);
  EXPECT_EQ(copy.values<double>()[3], 2.5);
  const ConstTensorView view = copy;
  EXPECT_EQ(view.data, copy.data());
  EXPECT_EQ(view.spec, copy.spec());
}

TEST(TensorDeathTest, RefusesAnotherTypeOrSize) {
  const TensorSpec spec{DType::kInt32, {3}};
  EXPECT_DEATH(Tensor(spec).values<float>(), "int32");
  EXPECT_DEATH(Tensor(spec, Buffer::Allocate(11)), "12 vs. 11");
}

}  // namespace
}  // namespace gradkv
