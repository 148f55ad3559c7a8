#include "tensor/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "tests/tensor/every_target.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

using reference::Bytes;
using reference::SameBits;

constexpr std::byte kUntouched{0xA5};

class KernelsTest : public EveryTarget {
 protected:
  // Each at a random alignment.
  std::vector<Term> RandomTerms(DType dtype, size_t count, size_t terms) {
    std::vector<Term> result(terms);
    for (Term& term : result) {
      const size_t skew = random_() % 8;
      Bytes& bytes = memory_.emplace_back(reference::AwkwardElements(dtype, count, random_));
      bytes.insert(bytes.begin(), skew, kUntouched);
      const double scale = std::uniform_real_distribution(-2.0, 2.0)(random_);
      term = {bytes.data() + skew, IsInteger(dtype) ? 1 : scale};
    }
    return result;
  }

  std::vector<Bytes> memory_;
};

TEST_P(KernelsTest, CombineMatchesScalarArithmeticAndWritesNothingElse) {
  for (const DType dtype : kAllDTypes) {
    for (const size_t count : {0, 1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 63, 65, 127, 4099}) {
      for (const size_t term_count : {1, 2, 3, 9}) {
        const std::vector<Term> terms = RandomTerms(dtype, count, term_count);
        Bytes expected = reference::Sum(dtype, count, terms);
        expected.insert(expected.begin(), 3, kUntouched);
        expected.insert(expected.end(), 64, kUntouched);
        Bytes a(expected.size(), kUntouched);
        Bytes b = a;
        Combine(dtype, count, terms, std::array{a.data() + 3, b.data() + 3});
        ASSERT_TRUE(SameBits(a, expected)) << Name(dtype) << " " << count << " x " << term_count;
        ASSERT_TRUE(SameBits(b, expected));
      }
    }
  }
}

TEST_P(KernelsTest, CombineWritesOverItsTerms) {
  for (const DType dtype : kAllDTypes) {
    const std::vector<Term> terms = RandomTerms(dtype, 1001, 4);
    const Bytes expected = reference::Sum(dtype, 1001, terms);
    std::vector<std::byte*> outputs(terms.size());
    std::ranges::transform(terms, outputs.begin(),
                           [](const Term& term) { return const_cast<std::byte*>(term.data); });
    Combine(dtype, 1001, terms, outputs);
    for (std::byte* output : outputs) EXPECT_TRUE(SameBits({output, expected.size()}, expected));
  }
}

TEST_P(KernelsTest, OneTermKeepsEvenNanPayloadsAndNoTermsGiveZeros) {
  for (const DType dtype : kAllDTypes) {
    const Bytes input(5 * ElementSize(dtype), std::byte{0xFF});
    Bytes output(input.size());
    Combine(dtype, 5, std::array{Term{input.data(), 1}}, std::array{output.data()});
    EXPECT_TRUE(SameBits(output, input));
    Combine(dtype, 5, {}, std::array{output.data()});
    EXPECT_TRUE(SameBits(output, Bytes(input.size())));
  }
}

TEST_P(KernelsTest, HalfPrecisionIsRoundedOnlyOnce) {
  const uint16_t big = 0x6800;  // 2048, where float16 steps by 2.
  const uint16_t one = 0x3C00;
  const auto term = [](const uint16_t& x) {
    return Term{reinterpret_cast<const std::byte*>(&x), 1};
  };
  uint16_t sum = 0;
  Combine(DType::kFloat16, 1, std::array{term(big), term(one), term(one)},
          std::array{reinterpret_cast<std::byte*>(&sum)});
  EXPECT_EQ(sum, 0x6801);
}

TEST_P(KernelsTest, CombineCordsReadsPiecesThatSplitElements) {
  for (const DType dtype : kAllDTypes) {
    for (const size_t longest : {1, 3, 70, 2000}) {
      const size_t count = 1531;
      const std::vector<Term> terms = RandomTerms(dtype, count, 5);
      Bytes output(count * ElementSize(dtype));
      std::vector<CordTerm> cords;
      cords.reserve(terms.size());
      for (const Term& term : terms) {
        cords.push_back(
            {reference::Fragment({term.data, output.size()}, longest, random_), term.scale});
      }
      ASSERT_GE(std::distance(cords[0].data.chunk_begin(), cords[0].data.chunk_end()),
                output.size() / longest);
      Bytes second(output.size());
      CombineCords(dtype, count, cords, output.data(), second.data());
      EXPECT_TRUE(SameBits(output, reference::Sum(dtype, count, terms))) << Name(dtype);
      EXPECT_TRUE(SameBits(second, output)) << Name(dtype);
    }
  }
}

Bytes Recode(DType from, const void* data, size_t count, DType to) {
  Bytes bytes(count * ElementSize(to));
  for (size_t i = 0; i < count; ++i) {
    const double value = reference::Get(from, static_cast<const std::byte*>(data), i);
    reference::Set(to, value, bytes.data(), i);
  }
  return bytes;
}

TEST_P(KernelsTest, ConvertToFloatReadsEveryHalfPrecisionValue) {
  std::vector<uint16_t> bits((1 << 16) + 3);
  std::iota(bits.begin(), bits.end(), 0);
  const auto input = std::as_bytes(std::span(bits));
  for (const DType dtype : kFloatDTypes) {
    std::vector<float> floats(input.size() / ElementSize(dtype));
    ConvertToFloat(dtype, input.data(), floats.size(), floats.data());
    EXPECT_TRUE(SameBits(std::as_bytes(std::span(floats)),
                         Recode(dtype, input.data(), floats.size(), DType::kFloat32)))
        << Name(dtype);
  }
}

TEST_P(KernelsTest, ConvertFromFloatRoundsEveryTieToEven) {
  // Each tie of either format is a multiple of 2^12. These are all of those, with both neighbours.
  std::vector<float> floats;
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t low : {~0U, 0U, 1U})
      floats.push_back(std::bit_cast<float>((high << 12) + low));
  }
  floats.push_back(1.5F);  // For an odd length.
  for (const DType dtype : kFloatDTypes) {
    Bytes output(floats.size() * ElementSize(dtype));
    ConvertFromFloat(floats.data(), floats.size(), dtype, output.data());
    EXPECT_TRUE(SameBits(output, Recode(DType::kFloat32, floats.data(), floats.size(), dtype)))
        << Name(dtype);
  }
}

GRADKV_TEST_ON_EVERY_TARGET(KernelsTest);

}  // namespace
}  // namespace gradkv
