#include "tests/end_to_end/values.h"

#include <algorithm>

#include "absl/log/check.h"
#include "tensor/kernels.h"

namespace gradkv {
namespace {

template <typename T>
void AssignAs(std::byte* data, const Numbers& numbers) {
  std::ranges::transform(numbers, reinterpret_cast<T*>(data),
                         [](double number) { return static_cast<T>(number); });
}

template <typename T>
Numbers NumbersAs(const ConstTensorView& tensor) {
  const T* first = reinterpret_cast<const T*>(tensor.data);
  return {first, first + tensor.spec.elements()};
}

}  // namespace

void Assign(const TensorView& tensor, const Numbers& numbers) {
  CHECK_EQ(numbers.size(), tensor.spec.elements());
  switch (tensor.spec.dtype) {
    case DType::kFloat64:
      return AssignAs<double>(tensor.data, numbers);
    case DType::kInt32:
      return AssignAs<int32_t>(tensor.data, numbers);
    case DType::kInt64:
      return AssignAs<int64_t>(tensor.data, numbers);
    default:
      const Floats floats(numbers.begin(), numbers.end());
      ConvertFromFloat(floats.data(), floats.size(), tensor.spec.dtype, tensor.data);
  }
}

Numbers NumbersOf(const ConstTensorView& tensor) {
  switch (tensor.spec.dtype) {
    case DType::kFloat64:
      return NumbersAs<double>(tensor);
    case DType::kInt32:
      return NumbersAs<int32_t>(tensor);
    case DType::kInt64:
      return NumbersAs<int64_t>(tensor);
    default:
      Floats floats(tensor.spec.elements());
      ConvertToFloat(tensor.spec.dtype, tensor.data, floats.size(), floats.data());
      return {floats.begin(), floats.end()};
  }
}

std::string BitsOf(const ConstTensorView& tensor) {
  return {reinterpret_cast<const char*>(tensor.data), tensor.spec.bytes()};
}

Tensor Filled(const TensorSpec& spec, double number) {
  Tensor tensor(spec);
  Assign(tensor, Numbers(spec.elements(), number));
  return tensor;
}

testing::AssertionResult AllEqual(const ConstTensorView& tensor, double number) {
  const Numbers numbers = NumbersOf(tensor);
  const auto other = std::ranges::find_if(numbers, [&](double x) { return x != number; });
  if (other == numbers.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "element " << other - numbers.begin() << " of " << tensor.spec.ToString() << " is "
         << *other << ", not " << number;
}

}  // namespace gradkv
