#ifndef GRADKV_SERVER_CODECS_LOOPS_H_
#define GRADKV_SERVER_CODECS_LOOPS_H_

// The codecs' loops, each run on the best SIMD target that this CPU has.

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensor/dtype.h"

namespace gradkv::simd {

// Not finite if a value is not. All the other loops take only finite `values`.
float MaxMagnitude(std::span<const float> values);
float MeanMagnitude(std::span<const float> values);

// To the nearest finite number of a half-precision dtype, and sum += scale·half.
void ToHalves(DType half, std::span<const float> values, std::byte* halves);
void AddHalves(DType half, const std::byte* halves, float scale, std::span<float> sum);

// To the int8 that is nearest to value / unit, and sum += unit·int8.
void ToInt8s(std::span<const float> values, float unit, std::byte* int8s);
void AddInt8s(const std::byte* int8s, float unit, std::span<float> sum);

// A plane has a bit for each element, from the lowest bit of its first word up.
using Word = uint32_t;
inline constexpr size_t kWordBits = 32;
constexpr size_t PlaneBytes(size_t count) {
  return (count + kWordBits - 1) / kWordBits * sizeof(Word);
}

// Sets the bits of the values that are at least `bound`, and clears the others.
void MarkAtLeast(std::span<const float> values, float bound, std::byte* plane);

// Planes that follow one another hold a binary number n for each element, lowest bit first.
struct Levels {
  const std::byte* planes;
  int bits;
  int32_t lowest;
  int32_t step;
};

// sum += unit·(lowest + step·n)
void AddLevels(const Levels& levels, float unit, std::span<float> sum);

}  // namespace gradkv::simd

#endif  // GRADKV_SERVER_CODECS_LOOPS_H_
