// How elements in memory become SIMD lanes, and back, with the same bits on every target.

// Highway's form of an include guard, which lets the file in once for each target.
#if defined(GRADKV_TENSOR_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADKV_TENSOR_LANES_INL_H_
#undef GRADKV_TENSOR_LANES_INL_H_
#else
#define GRADKV_TENSOR_LANES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gradkv::simd::HWY_NAMESPACE {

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
    if constexpr (HWY_MAX_LANES_D(D) == 1) {  // Highway would read one lane as an aligned T.
      T lane;
      std::memcpy(&lane, from, kBytes);
      return hn::Set(d, lane);
    } else {
      return hn::LoadU(d, reinterpret_cast<const T*>(from));
    }
  }
  template <typename D>
  static HWY_INLINE void Store(D d, hn::Vec<D> v, std::byte* to) {
    if constexpr (HWY_MAX_LANES_D(D) == 1) {
      const T lane = hn::GetLane(v);
      std::memcpy(to, &lane, kBytes);
    } else {
      hn::StoreU(v, d, reinterpret_cast<T*>(to));
    }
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

// Calls body(d, i) for the vector at each index i: whole vectors first, then single lanes.
template <typename Lane, typename Body>
HWY_INLINE void ForEachVector(size_t count, Body body) {
  const hn::ScalableTag<Lane> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) body(d, i);
  for (; i < count; ++i) body(hn::CappedTag<Lane, 1>(), i);
}

}  // namespace gradkv::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRADKV_TENSOR_LANES_INL_H_
