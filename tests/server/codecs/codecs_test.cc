#include "server/codecs/codecs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/tensor/every_target.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

using Floats = std::vector<float>;
using Limits = std::numeric_limits<float>;
using reference::Bytes;
using reference::SameBits;

constexpr Compression kTwoBit = {.codec = Codec::kTwoBit};
constexpr std::array kCodecs = {
    Compression{Codec::kFloat16}, Compression{Codec::kBFloat16},
    Compression{Codec::kInt8},    kTwoBit,
    Compression{Codec::kOneBit},  Compression{.codec = Codec::kTopK, .ratio = 0.1}};

std::span<const std::byte> BytesOf(const auto& values) { return std::as_bytes(std::span(values)); }

// The hosts of one chunk, and its owner.
struct Hosts {
  Hosts(const Compression& compression, size_t count, const std::vector<double>& scales = {1})
      : compression(compression), residuals(scales.size(), Floats(count)), owners_residual(count) {
    for (const double scale : scales) partials.push_back({{}, scale});
  }

  // Every Cord on the way is cut into pieces of up to `longest` bytes.
  absl::Cord Cut(std::span<const std::byte> bytes) {
    return reference::Fragment(bytes, longest, random);
  }

  void Push(size_t host, DType dtype, std::span<const std::byte> values) {
    const absl::Cord partial =
        EncodePartial(compression, dtype, Cut(values), residuals[host].data());
    partials[host].data = Cut(BytesOf(std::string(partial)));
  }

  absl::StatusOr<absl::Cord> Total() {
    return EncodeTotal(compression, owners_residual.size(), partials,
                       TotalHasResidual(compression) ? owners_residual.data() : nullptr);
  }

  void Finish(DType dtype, std::span<std::byte> output) {
    total = std::string(Total().value());
    EXPECT_EQ(
        DecodeTotal(compression, Cut(BytesOf(total)), dtype, owners_residual.size(), output.data()),
        absl::OkStatus());
  }

  Floats Round(const std::vector<Floats>& values) {
    for (size_t i = 0; i < values.size(); ++i) Push(i, DType::kFloat32, BytesOf(values[i]));
    Floats result(owners_residual.size());
    Finish(DType::kFloat32, std::as_writable_bytes(std::span(result)));
    return result;
  }

  Compression compression;
  std::vector<Floats> residuals;
  Floats owners_residual;
  std::vector<CordTerm> partials;
  std::string total;
  size_t longest = 1 << 30;
  std::mt19937 random{2};
};

class CodecsTest : public EveryTarget {
 protected:
  Floats Uniform(size_t count, float bound) {
    Floats values(count);
    for (float& value : values) value = std::uniform_real_distribution(-bound, bound)(random_);
    return values;
  }

  // Awkward, but finite as float32 and with room for a residual.
  Bytes Finite(DType dtype, size_t count) {
    Bytes bytes = reference::AwkwardElements(dtype, count, random_);
    for (size_t i = 0; i < count; ++i) {
      if (!(std::abs(reference::Get(dtype, bytes.data(), i)) < 1e30)) {
        reference::Set(dtype, -0.0, bytes.data(), i);
      }
    }
    return bytes;
  }
};

TEST_P(CodecsTest, NeitherTheTargetNorTheCutsChangeABit) {
  for (const Compression& compression : kCodecs) {
    for (const DType dtype : kFloatDTypes) {
      for (const size_t count : {1, 7, 31, 32, 33, 255, 256, 257, 1003}) {
        SCOPED_TRACE(testing::Message() << compression.ToString() << Name(dtype) << count);
        Hosts whole(compression, count, {0.3, 0.4, 0.3});
        Hosts cut = whole;
        for (const size_t longest : {3, 200}) {
          const std::array values = {Finite(dtype, count), Finite(dtype, count),
                                     Finite(dtype, count)};
          const auto round = [&](Hosts& hosts) {
            for (size_t i = 0; i < values.size(); ++i) hosts.Push(i, dtype, values[i]);
            Bytes output(1 + values[0].size() + 64, std::byte{0xA5});
            hosts.Finish(dtype, std::span(output).subspan(1));
            EXPECT_EQ(output.front(), std::byte{0xA5});
            EXPECT_EQ(std::count(output.end() - 64, output.end(), std::byte{0xA5}), 64);
            return output;
          };
          cut.longest = longest;
          ASSERT_TRUE(SameBits(round(cut), OnBaseline([&] { return round(whole); })));
          ASSERT_GT(cut.total.size(), 1);  // Or it was all NaNs.
          ASSERT_EQ(cut.total, whole.total);
          ASSERT_TRUE(SameBits(BytesOf(cut.owners_residual), BytesOf(whole.owners_residual)));
          for (size_t i = 0; i < values.size(); ++i) {
            ASSERT_EQ(cut.partials[i].data, whole.partials[i].data);
            ASSERT_TRUE(SameBits(BytesOf(cut.residuals[i]), BytesOf(whole.residuals[i])));
          }
        }
      }
    }
  }
}

TEST_P(CodecsTest, NothingIsLostAndResidualsStayBounded) {
  constexpr size_t kCount = 301;
  const std::vector scales = {0.25, 0.5, 0.25};
  const std::array bounds = {2e-4, 2e-3, 2e-3, 0.5, 15.0, 10.0};  // For each of kCodecs.
  for (size_t c = 0; c < kCodecs.size(); ++c) {
    SCOPED_TRACE(kCodecs[c].ToString());
    Hosts hosts(kCodecs[c], kCount, scales);
    // What is sent with this drift adds up to far more than any of the bounds.
    const Floats drift = Uniform(kCount, 0.2);
    std::vector<double> owed(kCount);
    for (int round = 0; round < 1000; ++round) {
      std::vector<Floats> values;
      for (const double scale : scales) {
        Floats& pushed = values.emplace_back(Uniform(kCount, 0.25));
        for (size_t i = 0; i < kCount; ++i) owed[i] += scale * (pushed[i] += drift[i]);
      }
      const Floats result = hosts.Round(values);
      for (size_t i = 0; i < kCount; ++i) owed[i] -= result[i];
    }
    for (size_t i = 0; i < kCount; ++i) {
      double held = hosts.owners_residual[i];
      ASSERT_LE(std::abs(held), bounds[c]);
      for (size_t host = 0; host < scales.size(); ++host) {
        ASSERT_LE(std::abs(hosts.residuals[host][i]), bounds[c]);
        held += scales[host] * hosts.residuals[host][i];
      }
      ASSERT_NEAR(held, owed[i], 1e-4);
    }
  }
}

TEST_P(CodecsTest, OneBadValueIsSeenByAllAndPoisonsNoLaterRound) {
  for (const Compression& compression : kCodecs) {
    for (const float bad : {Limits::infinity(), -Limits::infinity(), -Limits::quiet_NaN()}) {
      for (const size_t index : {0, 66}) {
        Hosts hosts(compression, 67, {1, 1});
        hosts.Round({Uniform(67, 1), Uniform(67, 1)});
        const Hosts before = hosts;
        Floats values = Uniform(67, 1);
        values[index] = bad;
        EXPECT_TRUE(SameBits(BytesOf(hosts.Round({Uniform(67, 1), values})),
                             BytesOf(Floats(67, Limits::quiet_NaN()))));
        EXPECT_EQ(hosts.residuals[1], before.residuals[1]);
        EXPECT_EQ(hosts.owners_residual, before.owners_residual);
        for (const float value : hosts.Round({Uniform(67, 1), Uniform(67, 1)})) {
          ASSERT_TRUE(std::isfinite(value)) << compression.ToString();
        }
      }
    }
  }
}

TEST_P(CodecsTest, ExtremesStayFiniteAndZerosStayZeros) {
  for (const Compression& compression : kCodecs) {
    for (const float value : {Limits::max(), -Limits::max(), Limits::denorm_min(), 0.0F}) {
      Hosts hosts(compression, 300);
      const Floats result = hosts.Round({Floats(300, value)});
      for (size_t i = 0; i < result.size(); ++i) {
        const double all = double{result[i]} + hosts.residuals[0][i] + hosts.owners_residual[i];
        ASSERT_NEAR(all, value, 1e-6 * std::abs(value)) << compression.ToString();
        ASSERT_TRUE(value != 0 || result[i] == 0);
      }
    }
  }
}

TEST_P(CodecsTest, HalfPrecisionRoundsToNearestAndSendsAnExcessLater) {
  Hosts float16({Codec::kFloat16}, 3);
  EXPECT_EQ(float16.Round({{1e5, -7e4, 1 + 0x3p-11}}), (Floats{65504, -65504, 1 + 0x1p-9}));
  EXPECT_EQ(float16.Round({{0, 0, 0}}), (Floats{34496, -4496, -0x1p-11}));
  Hosts bfloat16({Codec::kBFloat16}, 2);
  EXPECT_EQ(bfloat16.Round({{Limits::max(), 1 + 0x3p-8}}), (Floats{0x1.FEp127, 1 + 0x1p-6}));
}

TEST_P(CodecsTest, APartialDecodesToWhatLeftTheResidual) {
  for (const Compression& compression : kCodecs) {
    const Floats values = Uniform(301, 1);
    Hosts hosts(compression, values.size());
    hosts.Push(0, DType::kFloat32, BytesOf(values));
    Floats sent(values.size());
    const auto decode = [&](const absl::Cord& partial) {
      return DecodePartial(compression, partial, DType::kFloat32, sent.size(),
                           reinterpret_cast<std::byte*>(sent.data()));
    };
    const absl::Cord& partial = hosts.partials[0].data;
    ASSERT_EQ(decode(partial), absl::OkStatus());
    for (size_t i = 0; i < sent.size(); ++i) ASSERT_EQ(values[i] - sent[i], hosts.residuals[0][i]);
    EXPECT_TRUE(absl::IsInvalidArgument(decode(partial.Subcord(0, partial.size() - 1))));
  }
}

TEST_P(CodecsTest, EachBlockHasItsOwnScale) {
  Floats values = Uniform(256, 1e6);
  std::ranges::copy(Uniform(100, 1e-6), std::back_inserter(values));
  const Floats bytes = Hosts({Codec::kInt8}, values.size()).Round({values});
  const Floats signs = Hosts({Codec::kOneBit}, values.size()).Round({values});
  for (const auto& [begin, end] : {std::pair(0, 256), std::pair(256, 356)}) {
    double most = 0;
    double mean = 0;
    for (int i = begin; i < end; ++i) {
      most = std::max<double>(most, std::abs(values[i]));
      mean += std::abs(values[i]) / (end - begin);
    }
    for (int i = begin; i < end; ++i) {
      ASSERT_NEAR(bytes[i], values[i], 0.501 * most / 127);
      ASSERT_NEAR(signs[i], std::copysign(mean, values[i]), 1e-5 * mean);
    }
  }
}

TEST_P(CodecsTest, TwoBitFollowsTheRuleOfMxnet) {
  Hosts hosts(kTwoBit, 66, {1, 1, 1});
  const auto both_signs = [](float value) {
    Floats values(66, value);
    std::fill(values.begin() + 20, values.end() - 1, -value);
    return values;
  };
  const std::array<std::pair<float, float>, 4> rounds = {
      {{0.4, 0}, {0.1, 0.5}, {0.2, 0}, {0.3, 0.5}}};
  for (const auto& [pushed, sent] : rounds) {
    EXPECT_EQ(hosts.Round(std::vector(3, both_signs(pushed))), both_signs(3 * sent));
  }
}

TEST_P(CodecsTest, TwoBitsWayBackIsExactAndNeverLargerThanFloat32) {
  constexpr size_t kCount = 1001;
  for (const size_t host_count : {1, 2, 3, 4, 7, 8, 40}) {
    for (const size_t distinct : {1, 2, 3, 40}) {
      std::vector<double> scales;
      std::vector<Floats> values;
      Floats expected(kCount);
      for (size_t host = 0; host < host_count; ++host) {
        const float scale = scales.emplace_back((1 + host % distinct) / 64.0);
        Floats& pushed = values.emplace_back(Uniform(kCount, 1.5));
        pushed.front() = 1;
        pushed.back() = -1;
        for (size_t i = 0; i < kCount; ++i) {
          if (std::abs(pushed[i]) >= 0.75) expected[i] += scale * std::copysign(0.75F, pushed[i]);
        }
      }
      Hosts hosts({.codec = Codec::kTwoBit, .threshold = 0.75}, kCount, scales);
      EXPECT_EQ(hosts.Round(values), expected) << host_count << " hosts, " << distinct << " scales";
      EXPECT_LE(hosts.total.size(), 1 + kCount * sizeof(float));
    }
  }
}

TEST_P(CodecsTest, TopKSendsTheLargestAndTheFirstAmongEquals) {
  constexpr size_t kCount = 20'000;
  std::vector<Floats> inputs = {Uniform(kCount, 1), Floats(kCount, -2), Uniform(kCount, 9),
                                Floats(kCount)};
  for (float& value : inputs[2]) value = std::round(value);
  // Large only at one stride, which misleads a sample that is taken at that stride.
  for (size_t i = 0; i < kCount; ++i) inputs[3][i] = i % 61 == 0 ? 1.0F + i : 1.0F / i;
  for (const Floats& values : inputs) {
    std::vector<size_t> order(kCount);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return std::abs(values[i]); });
    for (const auto& [ratio, k] : {std::pair(1e-9, 1), {0.01, 200}, {0.07, 1400}, {1, kCount}}) {
      Floats expected(kCount);
      for (const size_t i : std::span(order).first(k)) expected[i] = values[i];
      EXPECT_TRUE(Hosts({.codec = Codec::kTopK, .ratio = ratio}, kCount).Round({values}) ==
                  expected)
          << ratio;
    }
  }
}

TEST_P(CodecsTest, BitsPerElementOnTwoHosts) {
  constexpr size_t kCount = 1 << 14;
  const std::array out = {16.0, 16.0, 8.125, 2.0, 1.125, 6.4};
  for (size_t c = 0; c < kCodecs.size(); ++c) {
    for (const double scale : {0.5, 0.25}) {
      Hosts hosts(kCodecs[c], kCount, {scale, 1 - scale});
      hosts.Round({Uniform(kCount, 1), Uniform(kCount, 1)});
      const double back = kCodecs[c] != kTwoBit ? out[c] : scale == 0.5 ? 3 : 4;
      EXPECT_NEAR(8.0 * hosts.partials[0].data.size() / kCount, out[c], 0.01);
      EXPECT_NEAR(8.0 * hosts.total.size() / kCount, back, 0.01);
    }
  }
}

// Both functions that read a peer's bytes must refuse them, and change nothing.
void ExpectRefused(Hosts hosts, const std::string& partial, const std::string& total) {
  const Floats before = hosts.owners_residual;
  hosts.partials.back().data = partial;
  EXPECT_EQ(hosts.Total().status().code(), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(hosts.owners_residual, before);
  Floats output = before;
  const absl::Status status =
      DecodeTotal(hosts.compression, absl::Cord(total), DType::kFloat32, output.size(),
                  reinterpret_cast<std::byte*>(output.data()));
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_NE(status.message().find(hosts.compression.ToString()), std::string::npos);
  EXPECT_EQ(output, before);
}

TEST_P(CodecsTest, RefusesMalformedBytes) {
  for (const Compression& compression : kCodecs) {
    SCOPED_TRACE(compression.ToString());
    Hosts hosts(compression, 100, {1, 1});
    hosts.Round({Uniform(100, 1), Uniform(100, 1)});
    const std::string partial(hosts.partials[0].data);
    const std::string& total = hosts.total;
    for (size_t size = 0; size < total.size(); ++size) {
      ExpectRefused(hosts, partial.substr(0, size % partial.size()), total.substr(0, size));
    }
    ExpectRefused(hosts, partial + "x", total + "x");
    for (const char form : {0, 1, 4, 99}) {
      ExpectRefused(hosts, form + partial.substr(1), form + total.substr(1));
    }
    const auto filled = [](std::string bytes, size_t from, char with) {
      return bytes.replace(from, std::string::npos, bytes.size() - from, with);
    };
    if (compression.codec == Codec::kTwoBit || compression.codec == Codec::kTopK) {
      // Counts, or indices, out of range; then no hosts, or a repeated index.
      ExpectRefused(hosts, filled(partial, 1, -1), filled(total, 1, -1));
      ExpectRefused(hosts, filled(partial, 9, -1), filled(total, 9, -1));
      ExpectRefused(hosts, compression == kTwoBit ? "" : filled(partial, 1, 0),
                    filled(total, 1, 0));
    }
  }
}

GRADKV_TEST_ON_EVERY_TARGET(CodecsTest);

}  // namespace
}  // namespace gradkv
