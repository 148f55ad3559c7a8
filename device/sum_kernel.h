#ifndef GRADKV_DEVICE_SUM_KERNEL_H_
#define GRADKV_DEVICE_SUM_KERNEL_H_

// What one thread of the sum kernel does, for a GPU and for a CPU alike. The arithmetic is that of
// tensor/kernels.h; neither compiler is allowed to fuse a multiply and an add.

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "device/sum_launch.h"
#include "tensor/dtype.h"

#define GRADKV_ANYWHERE __host__ __device__ __forceinline__

namespace gradkv::sum_kernel {

template <typename To, typename From>
GRADKV_ANYWHERE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

GRADKV_ANYWHERE float Scale(float x, double scale) { return x * static_cast<float>(scale); }
GRADKV_ANYWHERE double Scale(double x, double scale) { return x * scale; }
GRADKV_ANYWHERE uint32_t Scale(uint32_t x, double /*scale*/) { return x; }
GRADKV_ANYWHERE uint64_t Scale(uint64_t x, double /*scale*/) { return x; }
GRADKV_ANYWHERE float Scale(Float16 x, double scale) {
  return Scale(__half2float(__ushort_as_half(x.bits)), scale);
}
GRADKV_ANYWHERE float Scale(BFloat16 x, double scale) {
  return Scale(BitCast<float>(uint32_t{x.bits} << 16), scale);
}

// A GPU's NaN has every payload bit set, and the host's has none.
GRADKV_ANYWHERE void Round(float sum, float& to) {
  to = sum != sum ? BitCast<float>(uint32_t{0x7FC00000}) : sum;
}
GRADKV_ANYWHERE void Round(double sum, double& to) {
  to = sum != sum ? BitCast<double>(uint64_t{0x7FF8000000000000}) : sum;
}
GRADKV_ANYWHERE void Round(float sum, Float16& to) {
  to.bits = sum != sum ? 0x7E00 : __half_as_ushort(__float2half_rn(sum));
}
GRADKV_ANYWHERE void Round(float sum, BFloat16& to) {
  const auto bits = BitCast<uint32_t>(sum);
  to.bits = sum != sum ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
GRADKV_ANYWHERE void Round(uint32_t sum, uint32_t& to) { to = sum; }
GRADKV_ANYWHERE void Round(uint64_t sum, uint64_t& to) { to = sum; }

template <typename T, int kCount>
struct Elements {
  T at[kCount];  // NOLINT(modernize-avoid-c-arrays)
};

// A misaligned access is a fault on a GPU, so a misaligned vector is cut out of two aligned ones.
GRADKV_ANYWHERE uint4 LoadVector(const std::byte* from) {
  const auto skew = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(from) % sizeof(uint4));
  const auto* const aligned = reinterpret_cast<const uint4*>(from - skew);
  const uint4 a = aligned[0];
  if (skew == 0) return a;
  const uint4 b = aligned[1];
  const auto cut = [bits = skew % 4 * 8](uint32_t low, uint32_t high) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> bits);
  };
  if (skew < 4) return {cut(a.x, a.y), cut(a.y, a.z), cut(a.z, a.w), cut(a.w, b.x)};
  if (skew < 8) return {cut(a.y, a.z), cut(a.z, a.w), cut(a.w, b.x), cut(b.x, b.y)};
  if (skew < 12) return {cut(a.z, a.w), cut(a.w, b.x), cut(b.x, b.y), cut(b.y, b.z)};
  return {cut(a.w, b.x), cut(b.x, b.y), cut(b.y, b.z), cut(b.z, b.w)};
}

template <typename Item>
GRADKV_ANYWHERE Item Load(const std::byte* from) {
  if constexpr (sizeof(Item) == sizeof(uint4)) {
    return BitCast<Item>(LoadVector(from));
  } else {
    Item item;
    memcpy(&item, from, sizeof(Item));
    return item;
  }
}

template <typename Item>
GRADKV_ANYWHERE void Store(const Item& item, std::byte* to) {
  if constexpr (sizeof(Item) == sizeof(uint4)) {
    *reinterpret_cast<uint4*>(to) = BitCast<uint4>(item);
  } else {
    memcpy(to, &item, sizeof(Item));
  }
}

// The kCount elements from `first` on. Each term is loaded before the one before it is used, so a
// thread has two loads in flight.
template <typename T, int kCount>
GRADKV_ANYWHERE void RunItem(const SumLaunch& launch, const SumLaunch::Sum& sum, uint64_t first) {
  using Item = Elements<T, kCount>;
  const uint64_t offset = first * sizeof(T);
  const uint32_t end = sum.first_term + sum.terms;
  Item item = Load<Item>(launch.terms[sum.first_term].data + offset);
  if (sum.terms > 1 || launch.terms[sum.first_term].scale != 1) {
    Elements<decltype(Scale(T{}, 0)), kCount> total{};
    for (uint32_t term = sum.first_term; term < end; ++term) {
      const Item next = term + 1 < end ? Load<Item>(launch.terms[term + 1].data + offset) : item;
      for (int i = 0; i < kCount; ++i) {
        const auto scaled = Scale(item.at[i], launch.terms[term].scale);
        total.at[i] = term == sum.first_term ? scaled : total.at[i] + scaled;  // 0 + -0 is 0.
      }
      item = next;
    }
    for (int i = 0; i < kCount; ++i) Round(total.at[i], item.at[i]);
  }
  Store(item, sum.output + offset);
}

template <typename T>
GRADKV_ANYWHERE void RunThread(const SumLaunch& launch, uint32_t block, uint32_t thread) {
  constexpr int kPerVector = SumLaunch::kVectorBytes / sizeof(T);
  uint32_t low = 0;
  for (uint32_t high = launch.sum_count; high - low > 1;) {
    const uint32_t middle = (low + high) / 2;
    (launch.sums[middle].first_block <= block ? low : high) = middle;
  }
  const SumLaunch::Sum sum = launch.sums[low];
  const uint64_t first_item = uint64_t{block - sum.first_block} * SumLaunch::kItemsPerBlock;
  for (uint32_t i = thread; i < SumLaunch::kItemsPerBlock; i += SumLaunch::kThreads) {
    const uint64_t item = first_item + i;
    if (item < sum.vectors) {
      RunItem<T, kPerVector>(launch, sum, sum.head + item * kPerVector);
      continue;
    }
    const uint64_t single = item - sum.vectors;
    const uint64_t element = single < sum.head ? single : single + sum.vectors * kPerVector;
    if (element < sum.count) RunItem<T, 1>(launch, sum, element);
  }
}

// Returns `visit` of a value of the type that the kernel takes the dtype for.
template <typename Visit>
cudaError_t WithElementType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kInt32:  // Unsigned sums wrap around.
      return visit(uint32_t{});
    case DType::kInt64:
      return visit(uint64_t{});
  }
  return cudaErrorInvalidValue;
}

}  // namespace gradkv::sum_kernel

#endif  // GRADKV_DEVICE_SUM_KERNEL_H_
