#include "server/codecs/loops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "server/codecs/code.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/loops.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "tensor/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradkv::simd::HWY_NAMESPACE {
namespace {

constexpr std::array<Word, kWordBits> kBits = [] {
  std::array<Word, kWordBits> bits = {};
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = Word{1} << i;
  return bits;
}();

// Calls body(d, first, count) for the elements of each word of a plane. Vectors of `d` fill them.
template <typename Body>
HWY_INLINE void ForEachWord(size_t count, Body body) {
  size_t i = 0;
  for (; i + kWordBits <= count; i += kWordBits) {
    body(hn::CappedTag<float, kWordBits>(), i, kWordBits);
  }
  if (i < count) body(hn::CappedTag<float, 1>(), i, count - i);
}

template <typename D>
HWY_INLINE void AddProduct(D d, float factor, hn::Vec<D> v, float* sum) {
  hn::StoreU(hn::Add(hn::LoadU(d, sum), hn::Mul(hn::Set(d, factor), v)), d, sum);
}

// Magnitudes are in the order of their bits, with the infinity and the NaNs at the top.
float MaxMagnitudeOnTarget(std::span<const float> values) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> bits;
  auto most = hn::Zero(bits);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= values.size(); i += hn::Lanes(d)) {
    most = hn::Max(most, hn::BitCast(bits, hn::Abs(hn::LoadU(d, &values[i]))));
  }
  int32_t result = hn::ReduceMax(bits, most);
  for (const float value : values.subspan(i)) {
    result = std::max(result, std::bit_cast<int32_t>(value) & std::numeric_limits<int32_t>::max());
  }
  return std::bit_cast<float>(result);
}

// An element's index alone picks its sum, so the vectors' width cannot change the result.
float MeanMagnitudeOnTarget(std::span<const float> values) {
  std::array<float, kWordBits> sums = {};
  const float share = 1.0F / static_cast<float>(values.size());
  ForEachWord(values.size(), [&](auto d, size_t first, size_t count) HWY_ATTR {
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      AddProduct(d, share, hn::Abs(hn::LoadU(d, &values[first + i])), &sums[i]);
    }
  });
  return std::min(std::accumulate(sums.begin(), sums.end(), 0.0F),
                  std::numeric_limits<float>::max());
}

template <typename Format>
void Saturate(std::span<const float> values, float most, std::byte* halves) {
  ForEachVector<float>(values.size(), [=](auto d, size_t i) HWY_ATTR {
    const auto v = hn::Clamp(hn::LoadU(d, &values[i]), hn::Set(d, -most), hn::Set(d, most));
    Format::Store(d, v, halves + i * Format::kBytes);
  });
}

void ToHalvesOnTarget(DType half, std::span<const float> values, std::byte* halves) {
  if (half == DType::kFloat16) return Saturate<Float16Format>(values, 0x1.FFCp15F, halves);
  Saturate<BFloat16Format>(values, 0x1.FEp127F, halves);
}

template <typename Format>
void AddAs(const std::byte* halves, float scale, std::span<float> sum) {
  ForEachVector<float>(sum.size(), [=](auto d, size_t i) HWY_ATTR {
    AddProduct(d, scale, Format::Load(d, halves + i * Format::kBytes), &sum[i]);
  });
}

void AddHalvesOnTarget(DType half, const std::byte* halves, float scale, std::span<float> sum) {
  if (half == DType::kFloat16) return AddAs<Float16Format>(halves, scale, sum);
  AddAs<BFloat16Format>(halves, scale, sum);
}

void ToInt8sOnTarget(std::span<const float> values, float unit, std::byte* int8s) {
  ForEachVector<float>(values.size(), [=]<typename D>(D d, size_t i) HWY_ATTR {
    const hn::Rebind<int8_t, D> d8;
    const auto nearest = hn::NearestInt(hn::Div(hn::LoadU(d, &values[i]), hn::Set(d, unit)));
    hn::StoreU(hn::DemoteTo(d8, nearest), d8, reinterpret_cast<int8_t*>(int8s + i));
  });
}

void AddInt8sOnTarget(const std::byte* int8s, float unit, std::span<float> sum) {
  ForEachVector<float>(sum.size(), [=]<typename D>(D d, size_t i) HWY_ATTR {
    const auto v = hn::LoadU(hn::Rebind<int8_t, D>(), reinterpret_cast<const int8_t*>(int8s + i));
    AddProduct(d, unit, hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), v)), &sum[i]);
  });
}

void MarkAtLeastOnTarget(std::span<const float> values, float bound, std::byte* plane) {
  ForEachWord(values.size(), [=]<typename D>(D d, size_t first, size_t count) HWY_ATTR {
    const hn::RebindToUnsigned<D> words;
    auto word = hn::Zero(words);
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      const auto marked = hn::Ge(hn::LoadU(d, &values[first + i]), hn::Set(d, bound));
      word = hn::Or(word,
                    hn::IfThenElseZero(hn::RebindMask(words, marked), hn::LoadU(words, &kBits[i])));
    }
    codecs::Write<Word>(hn::ReduceSum(words, word), plane + PlaneBytes(first));
  });
}

void AddLevelsOnTarget(Levels levels, float unit, std::span<float> sum) {
  const size_t stride = PlaneBytes(sum.size());
  ForEachWord(sum.size(), [=]<typename D>(D d, size_t first, size_t count) HWY_ATTR {
    const hn::RebindToSigned<D> ints;
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      const auto own_bit = hn::BitCast(ints, hn::LoadU(hn::RebindToUnsigned<D>(), &kBits[i]));
      auto level = hn::Set(ints, levels.lowest);
      auto worth = hn::Set(ints, levels.step);
      const std::byte* word = levels.planes + PlaneBytes(first);
      for (int bit = 0; bit < levels.bits; ++bit) {
        const auto set =
            hn::TestBit(hn::Set(ints, codecs::Read<int32_t>(word + bit * stride)), own_bit);
        level = hn::Add(level, hn::IfThenElseZero(set, worth));
        worth = hn::Add(worth, worth);
      }
      AddProduct(d, unit, hn::ConvertTo(d, level), &sum[first + i]);
    }
  });
}

}  // namespace
}  // namespace gradkv::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradkv::simd {

HWY_EXPORT(MaxMagnitudeOnTarget);
HWY_EXPORT(MeanMagnitudeOnTarget);
HWY_EXPORT(ToHalvesOnTarget);
HWY_EXPORT(AddHalvesOnTarget);
HWY_EXPORT(ToInt8sOnTarget);
HWY_EXPORT(AddInt8sOnTarget);
HWY_EXPORT(MarkAtLeastOnTarget);
HWY_EXPORT(AddLevelsOnTarget);

float MaxMagnitude(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(MaxMagnitudeOnTarget)(values);
}

float MeanMagnitude(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(MeanMagnitudeOnTarget)(values);
}

void ToHalves(DType half, std::span<const float> values, std::byte* halves) {
  HWY_DYNAMIC_DISPATCH(ToHalvesOnTarget)(half, values, halves);
}

void AddHalves(DType half, const std::byte* halves, float scale, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(AddHalvesOnTarget)(half, halves, scale, sum);
}

void ToInt8s(std::span<const float> values, float unit, std::byte* int8s) {
  HWY_DYNAMIC_DISPATCH(ToInt8sOnTarget)(values, unit, int8s);
}

void AddInt8s(const std::byte* int8s, float unit, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(AddInt8sOnTarget)(int8s, unit, sum);
}

void MarkAtLeast(std::span<const float> values, float bound, std::byte* plane) {
  HWY_DYNAMIC_DISPATCH(MarkAtLeastOnTarget)(values, bound, plane);
}

void AddLevels(const Levels& levels, float unit, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(AddLevelsOnTarget)(levels, unit, sum);
}

}  // namespace gradkv::simd
#endif  // HWY_ONCE
