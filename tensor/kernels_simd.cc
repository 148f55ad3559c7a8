#include "tensor/kernels_simd.h"

#include <cstdint>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/kernels_simd.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gradkv::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename D>
HWY_INLINE hn::Vec<D> WithPlainNans(D d, hn::Vec<D> v) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return hn::IfThenElse(hn::IsNaN(v), hn::Set(d, std::numeric_limits<hn::TFromD<D>>::quiet_NaN()),
                          v);
  } else {
    return v;
  }
}

// A format says how elements of `kBytes` in memory become lanes of `Lane`, and back. Store()
// takes only plain NaNs.
template <typename T>
struct FullFormat {
  using Lane = T;
  static constexpr size_t kBytes = sizeof(T);

  template <typename D>
  static HWY_INLINE hn::Vec<D> Load(D d, const std::byte* from) {
    return hn::LoadU(d, reinterpret_cast<const T*>(from));
  }
  template <typename D>
  static HWY_INLINE void Store(D d, hn::Vec<D> v, std::byte* to) {
    hn::StoreU(v, d, reinterpret_cast<T*>(to));
  }
};

struct Float16Format {
  using Lane = float;
  static constexpr size_t kBytes = 2;

  template <typename D>
  static HWY_INLINE hn::Vec<D> Load(D d, const std::byte* from) {
    const hn::Rebind<uint16_t, D> d16;
    const auto bits = hn::LoadU(d16, reinterpret_cast<const uint16_t*>(from));
    const auto wide = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    // With no instruction for it, Highway reads infinities and NaNs as numbers from 2^16 up.
    const auto infinite = hn::Or(wide, hn::Inf(d));
    return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(d, 65536.0F)), infinite, wide);
  }
  template <typename D>
  static HWY_INLINE void Store(D /*d*/, hn::Vec<D> v, std::byte* to) {
    const hn::Rebind<int16_t, D> d16;
    const auto bits = hn::BitCast(d16, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
    // With no instruction for it, Highway gives a NaN a payload. Read as signed numbers, only such
    // NaNs are above the plain one.
    const auto plain = hn::Min(bits, hn::Set(d16, 0x7E00));
    hn::StoreU(plain, d16, reinterpret_cast<int16_t*>(to));
  }
};

// In integer arithmetic, because the AVX-512 instruction for it flushes denormals to zero.
struct BFloat16Format {
  using Lane = float;
  static constexpr size_t kBytes = 2;

  template <typename D>
  static HWY_INLINE hn::Vec<D> Load(D d, const std::byte* from) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  }
  template <typename D>
  static HWY_INLINE void Store(D /*d*/, hn::Vec<D> v, std::byte* to) {
    const hn::RebindToUnsigned<D> d32;
    const hn::Rebind<uint16_t, D> d16;
    const auto bits = hn::BitCast(d32, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d32, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(d32, 0x7FFF))));
    hn::StoreU(hn::TruncateTo(d16, rounded), d16, reinterpret_cast<uint16_t*>(to));
  }
};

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
  const hn::ScalableTag<float> d;
  const hn::CappedTag<float, 1> one;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    To::Store(d, WithPlainNans(d, From::Load(d, from + i * From::kBytes)), to + i * To::kBytes);
  }
  for (; i < count; ++i) {
    To::Store(one, WithPlainNans(one, From::Load(one, from + i * From::kBytes)),
              to + i * To::kBytes);
  }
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

void NarrowOnTarget(const std::byte* from, size_t count, DType half, std::byte* to) {
  if (half == DType::kFloat16) return Convert<FullFormat<float>, Float16Format>(from, count, to);
  Convert<FullFormat<float>, BFloat16Format>(from, count, to);
}

void WidenOnTarget(DType half, const std::byte* from, size_t count, std::byte* to) {
  if (half == DType::kFloat16) return Convert<Float16Format, FullFormat<float>>(from, count, to);
  Convert<BFloat16Format, FullFormat<float>>(from, count, to);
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

void Narrow(const float* from, size_t count, DType half, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(NarrowOnTarget)(reinterpret_cast<const std::byte*>(from), count, half, to);
}

void Widen(DType half, const std::byte* from, size_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(WidenOnTarget)(half, from, count, reinterpret_cast<std::byte*>(to));
}

}  // namespace gradkv::simd
#endif  // HWY_ONCE
