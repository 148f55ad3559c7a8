#include "tensor/kernels_simd.h"

#include <cstdint>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/kernels_simd.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "tensor/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradkv::simd::HWY_NAMESPACE {
namespace {

template <typename Format, typename D>
HWY_INLINE hn::Vec<D> LoadScaled(D d, Term term, size_t offset) {
  const hn::Vec<D> v = Format::Load(d, term.data + offset);
  if constexpr (std::is_floating_point_v<typename Format::Lane>) {
    return hn::Mul(v, hn::Set(d, static_cast<Format::Lane>(term.scale)));
  } else {
    return v;
  }
}

// Two vectors of the sum, at the byte offsets `a` and `b`. All loads come before the first store,
// so an output may be a term and the two vectors may be the same.
template <typename Format, typename D>
HWY_INLINE void SumPair(D d, size_t a, size_t b, std::span<const Term> terms,
                        std::span<std::byte* const> outputs) {
  hn::Vec<D> sum_a = LoadScaled<Format>(d, terms.front(), a);
  hn::Vec<D> sum_b = LoadScaled<Format>(d, terms.front(), b);
  for (const Term term : terms.subspan(1)) {
    sum_a = hn::Add(sum_a, LoadScaled<Format>(d, term, a));
    sum_b = hn::Add(sum_b, LoadScaled<Format>(d, term, b));
  }
  sum_a = WithPlainNans(d, sum_a);
  sum_b = WithPlainNans(d, sum_b);
  for (std::byte* const output : outputs) {
    Format::Store(d, sum_a, output + a);
    Format::Store(d, sum_b, output + b);
  }
}

template <typename Format>
void SumAs(size_t count, std::span<const Term> terms, std::span<std::byte* const> outputs) {
  const hn::ScalableTag<typename Format::Lane> d;
  const hn::CappedTag<typename Format::Lane, 1> one;
  const size_t step = hn::Lanes(d) * Format::kBytes;
  const size_t end = count * Format::kBytes;
  size_t at = 0;
  for (; at + 2 * step <= end; at += 2 * step) SumPair<Format>(d, at, at + step, terms, outputs);
  for (; at < end; at += Format::kBytes) SumPair<Format>(one, at, at, terms, outputs);
}

template <typename From, typename To>
void Convert(const std::byte* from, size_t count, std::byte* to) {
  ForEachVector<float>(count, [=](auto d, size_t i) HWY_ATTR {
    To::Store(d, WithPlainNans(d, From::Load(d, from + i * From::kBytes)), to + i * To::kBytes);
  });
}

void SumOnTarget(DType dtype, size_t count, std::span<const Term> terms,
                 std::span<std::byte* const> outputs) {
  switch (dtype) {
    case DType::kFloat32:
      return SumAs<FullFormat<float>>(count, terms, outputs);
    case DType::kFloat64:
      return SumAs<FullFormat<double>>(count, terms, outputs);
    case DType::kFloat16:
      return SumAs<Float16Format>(count, terms, outputs);
    case DType::kBFloat16:
      return SumAs<BFloat16Format>(count, terms, outputs);
    case DType::kInt32:  // Unsigned lanes wrap around.
      return SumAs<FullFormat<uint32_t>>(count, terms, outputs);
    case DType::kInt64:
      return SumAs<FullFormat<uint64_t>>(count, terms, outputs);
  }
}

using Single = FullFormat<float>;

void NarrowOnTarget(const std::byte* from, size_t count, DType dtype, std::byte* to) {
  if (dtype == DType::kFloat32) return Convert<Single, Single>(from, count, to);
  if (dtype == DType::kFloat16) return Convert<Single, Float16Format>(from, count, to);
  Convert<Single, BFloat16Format>(from, count, to);
}

void WidenOnTarget(DType dtype, const std::byte* from, size_t count, std::byte* to) {
  if (dtype == DType::kFloat32) return Convert<Single, Single>(from, count, to);
  if (dtype == DType::kFloat16) return Convert<Float16Format, Single>(from, count, to);
  Convert<BFloat16Format, Single>(from, count, to);
}

}  // namespace
}  // namespace gradkv::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradkv::simd {

HWY_EXPORT(SumOnTarget);
HWY_EXPORT(NarrowOnTarget);
HWY_EXPORT(WidenOnTarget);

void Sum(DType dtype, size_t count, std::span<const Term> terms,
         std::span<std::byte* const> outputs) {
  HWY_DYNAMIC_DISPATCH(SumOnTarget)(dtype, count, terms, outputs);
}

void Narrow(const float* from, size_t count, DType dtype, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(NarrowOnTarget)(reinterpret_cast<const std::byte*>(from), count, dtype, to);
}

void Widen(DType dtype, const std::byte* from, size_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(WidenOnTarget)(dtype, from, count, reinterpret_cast<std::byte*>(to));
}

}  // namespace gradkv::simd
#endif  // HWY_ONCE
