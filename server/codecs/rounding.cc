// The codes that round every value to fewer bits: 16, 8 or 1.

#include <algorithm>
#include <limits>

#include "server/codecs/code.h"
#include "server/codecs/loops.h"

namespace gradkv::codecs {
namespace {

class Half final : public Code {
 public:
  explicit Half(DType half) : half_(half) {}

  size_t Size(size_t count) const override { return count * ElementSize(half_); }

  void Encode(std::span<const float> values, std::byte* bytes) const override {
    simd::ToHalves(half_, values, bytes);
  }

  void Add(const std::byte* bytes, double scale, std::span<float> sum) const override {
    simd::AddHalves(half_, bytes, static_cast<float>(scale), sum);
  }

 private:
  DType half_;
};

// Each block is a float32 unit, and then its values as multiples of that.
template <typename Multiples>
class Blocks final : public Code {
 public:
  size_t Size(size_t count) const override {
    const size_t rest = count % kValues;
    return count / kValues * kBytes + (rest == 0 ? 0 : sizeof(float) + Multiples::Size(rest));
  }

  void Encode(std::span<const float> values, std::byte* bytes) const override {
    for (size_t i = 0; i * kValues < values.size(); ++i) {
      std::byte* block = bytes + i * kBytes;
      Write<float>(Multiples::Encode(Block(values, i), block + sizeof(float)), block);
    }
  }

  void Add(const std::byte* bytes, double scale, std::span<float> sum) const override {
    for (size_t i = 0; i * kValues < sum.size(); ++i) {
      const std::byte* block = bytes + i * kBytes;
      const auto unit = static_cast<float>(scale * Read<float>(block));
      Multiples::Add(block + sizeof(float), unit, Block(sum, i));
    }
  }

 private:
  static constexpr size_t kValues = 256;
  static constexpr size_t kBytes = sizeof(float) + Multiples::Size(kValues);

  template <typename T>
  static std::span<T> Block(std::span<T> all, size_t i) {
    return all.subspan(i * kValues, std::min(kValues, all.size() - i * kValues));
  }
};

struct Int8s {
  static constexpr size_t Size(size_t count) { return count; }

  // The unit is never 0, and no multiple of it overflows.
  static float Encode(std::span<const float> values, std::byte* bytes) {
    using Limits = std::numeric_limits<float>;
    const float unit =
        std::clamp(simd::MaxMagnitude(values) / 127, Limits::min(), Limits::max() / 128);
    simd::ToInt8s(values, unit, bytes);
    return unit;
  }

  static void Add(const std::byte* bytes, float unit, std::span<float> sum) {
    simd::AddInt8s(bytes, unit, sum);
  }
};

struct Signs {
  static constexpr size_t Size(size_t count) { return simd::PlaneBytes(count); }

  // The mean magnitude is the unit that leaves the least squared error.
  static float Encode(std::span<const float> values, std::byte* bytes) {
    simd::MarkAtLeast(values, 0, bytes);
    return simd::MeanMagnitude(values);
  }

  static void Add(const std::byte* bytes, float unit, std::span<float> sum) {
    simd::AddLevels({.planes = bytes, .bits = 1, .lowest = -1, .step = 2}, unit, sum);
  }
};

}  // namespace

std::unique_ptr<Code> HalfCode(DType half) { return std::make_unique<Half>(half); }
std::unique_ptr<Code> Int8Code() { return std::make_unique<Blocks<Int8s>>(); }
std::unique_ptr<Code> OneBitCode() { return std::make_unique<Blocks<Signs>>(); }

}  // namespace gradkv::codecs
