#include "tests/tensor/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <string>

namespace gradkv::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
T Read(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Write(T value, std::byte* data, size_t index) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

struct HalfFormat {
  explicit HalfFormat(DType dtype)
      : fraction_bits(dtype == DType::kFloat16 ? 10 : 7),
        min_exponent(dtype == DType::kFloat16 ? -14 : -126),
        one(1 << fraction_bits),
        infinity(0x8000 - one) {}

  double Decode(uint16_t bits) const {
    const int magnitude = bits & 0x7FFF;
    if (magnitude > infinity) return kNan;
    const int binade = std::max(magnitude / one - 1, 0);
    const double value = magnitude == infinity ? kInfinity
                                               : std::ldexp(magnitude - binade * one,
                                                            binade + min_exponent - fraction_bits);
    return bits == magnitude ? value : -value;
  }

  uint16_t Encode(double value) const {
    if (std::isnan(value)) return infinity + one / 2;
    const double size = std::min(std::abs(value), 1e60);
    const int exponent = std::max(std::ilogb(size), min_exponent);
    const int units = static_cast<int>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
    return std::min((exponent - min_exponent) * one + units, infinity) +
           (std::signbit(value) ? 0x8000 : 0);
  }

  int fraction_bits;
  int min_exponent;
  int one;  // The implied leading bit.
  int infinity;
};

template <typename Float>
void SumFloats(DType dtype, std::span<const Term> terms, std::byte* output, size_t index) {
  Float sum = -0.0;  // The one number that changes nothing it is added to.
  for (const Term& term : terms) {
    sum += static_cast<Float>(Get(dtype, term.data, index)) * static_cast<Float>(term.scale);
  }
  Set(dtype, sum, output, index);
}

template <typename Unsigned>
void SumIntegers(std::span<const Term> terms, std::byte* output, size_t index) {
  Unsigned sum = 0;
  for (const Term& term : terms) sum += Read<Unsigned>(term.data, index);
  Write(sum, output, index);
}

}  // namespace

double Get(DType dtype, const std::byte* data, size_t index) {
  if (dtype == DType::kFloat32) return Read<float>(data, index);
  if (dtype == DType::kFloat64) return Read<double>(data, index);
  if (dtype == DType::kInt32) return Read<int32_t>(data, index);
  if (dtype == DType::kInt64) return static_cast<double>(Read<int64_t>(data, index));
  return HalfFormat(dtype).Decode(Read<uint16_t>(data, index));
}

void Set(DType dtype, double value, std::byte* data, size_t index) {
  if (std::isnan(value)) value = kNan;
  if (dtype == DType::kFloat32) return Write(static_cast<float>(value), data, index);
  if (dtype == DType::kFloat64) return Write(value, data, index);
  if (dtype == DType::kInt32) return Write(static_cast<int32_t>(value), data, index);
  if (dtype == DType::kInt64) return Write(static_cast<int64_t>(value), data, index);
  Write(HalfFormat(dtype).Encode(value), data, index);
}

Bytes Sum(DType dtype, size_t count, std::span<const Term> terms) {
  Bytes sum(count * ElementSize(dtype));
  for (size_t i = 0; i < count; ++i) {
    if (dtype == DType::kInt32) {
      SumIntegers<uint32_t>(terms, sum.data(), i);
    } else if (dtype == DType::kInt64) {
      SumIntegers<uint64_t>(terms, sum.data(), i);
    } else if (dtype == DType::kFloat64) {
      SumFloats<double>(dtype, terms, sum.data(), i);
    } else {
      SumFloats<float>(dtype, terms, sum.data(), i);
    }
  }
  return sum;
}

Bytes AwkwardElements(DType dtype, size_t count, std::mt19937& random) {
  constexpr std::array kSizes = {0.0, 1e-310, 1e-39, 1e-6, 6e4, 3e38, 1e308, kInfinity};
  Bytes bytes(count * ElementSize(dtype));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  if (IsInteger(dtype)) return bytes;
  // Neighbouring elements of all terms tend to be of one size, or the small ones would never show.
  for (size_t i = 0; i < count; ++i) {
    const double size = i % 2 == 0 ? 1 : kSizes[i / 2 % kSizes.size()];
    const double value = size * std::uniform_real_distribution(-1.0, 1.0)(random);
    if (random() % 8 != 0) Set(dtype, value, bytes.data(), i);
  }
  return bytes;
}

absl::Cord Fragment(std::span<const std::byte> bytes, size_t longest, std::mt19937& random) {
  // A Cord copies and merges short pieces that are appended to it, but not those prepended.
  absl::Cord cord;
  while (!bytes.empty()) {
    const auto last = bytes.last(std::min<size_t>(1 + random() % longest, bytes.size()));
    auto piece =
        std::make_shared<std::string>(reinterpret_cast<const char*>(last.data()), last.size());
    cord.Prepend(absl::MakeCordFromExternal(*piece, [piece] {}));
    bytes = bytes.first(bytes.size() - last.size());
  }
  return cord;
}

testing::AssertionResult SameBits(std::span<const std::byte> actual,
                                  std::span<const std::byte> expected) {
  const auto [a, e] = std::ranges::mismatch(actual, expected);
  if (a == actual.end() && e == expected.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the first difference is at byte " << a - actual.begin()
                                     << " of " << actual.size() << " and " << expected.size();
}

}  // namespace gradkv::reference
