// Partials and tallies are bit planes of the count of thresholds, raised by the number of partials
// so that it is not negative. A partial's 0, 1 and 2 thus mean -threshold, 0 and +threshold.

#include "server/codecs/two_bit.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "server/codecs/code.h"
#include "server/codecs/loops.h"

namespace gradkv::codecs {
namespace {

using simd::PlaneBytes;
using simd::Word;

constexpr uint32_t kMaxPartials = 1 << 24;  // A float32 holds every count up to this.

struct TallyHeader {
  float unit;
  uint32_t partials;
};

constexpr int Planes(uint32_t partials) { return std::bit_width(2 * partials); }

float Unit(double scale, double threshold) {
  return static_cast<float>(scale * static_cast<float>(threshold));
}

// Whether no element's number is above 2·partials. Compares a word's elements all at once.
bool InRange(const std::byte* planes, uint32_t partials, size_t count) {
  const size_t stride = PlaneBytes(count);
  for (size_t at = 0; at < stride; at += sizeof(Word)) {
    Word above = 0;  // Going by the bits so far.
    for (int bit = 0; bit < Planes(partials); ++bit) {
      const Word word = Read<Word>(planes + bit * stride + at);
      above = ((2 * partials >> bit) & 1) != 0 ? above & word : above | word;
    }
    if (above != 0) return false;
  }
  return true;
}

void AddCounts(const std::byte* planes, TallyHeader header, std::span<float> sum) {
  simd::AddLevels({.planes = planes,
                   .bits = Planes(header.partials),
                   .lowest = -static_cast<int32_t>(header.partials),
                   .step = 1},
                  header.unit, sum);
}

// A binary addition, for a word's elements all at once.
void AddPartial(const std::byte* partial, size_t stride, int bits, std::byte* planes) {
  for (size_t at = 0; at < stride; at += sizeof(Word)) {
    Word carry = 0;
    for (int bit = 0; bit < bits; ++bit) {
      const size_t offset = bit * stride + at;
      const Word a = Read<Word>(planes + offset);
      const Word b = bit < Planes(1) ? Read<Word>(partial + offset) : 0;
      Write<Word>(a ^ b ^ carry, planes + offset);
      carry = (a & b) | (carry & (a ^ b));
    }
  }
}

class TwoBit final : public Code {
 public:
  explicit TwoBit(double threshold) : threshold_(static_cast<float>(threshold)) {}

  size_t Size(size_t count) const override { return Planes(1) * PlaneBytes(count); }

  void Encode(std::span<const float> values, std::byte* bytes) const override {
    const size_t stride = PlaneBytes(values.size());
    std::byte* ones = bytes;
    std::byte* twos = bytes + stride;
    simd::MarkAtLeast(values, std::nextafter(-threshold_, 0.0F), ones);
    simd::MarkAtLeast(values, threshold_, twos);
    for (size_t at = 0; at < stride; at += sizeof(Word)) {
      Write<Word>(Read<Word>(ones + at) & ~Read<Word>(twos + at), ones + at);
    }
  }

  bool IsValid(const std::byte* bytes, size_t count) const override {
    return InRange(bytes, 1, count);
  }

  void Add(const std::byte* bytes, double scale, std::span<float> sum) const override {
    AddCounts(bytes, {.unit = Unit(scale, threshold_), .partials = 1}, sum);
  }

 private:
  float threshold_;
};

}  // namespace

std::unique_ptr<Code> TwoBitCode(double threshold) { return std::make_unique<TwoBit>(threshold); }

std::vector<std::byte> Tally(double threshold, size_t count, std::span<const Term> partials) {
  const size_t stride = PlaneBytes(count);
  std::vector<std::byte> tallies;
  std::vector<Term> left(partials.begin(), partials.end());
  while (!left.empty()) {
    const double scale = left.front().scale;
    const auto others = std::stable_partition(
        left.begin() + 1, left.end(), [scale](Term partial) { return partial.scale == scale; });
    const std::span<const Term> alike(left.begin(), others);
    const TallyHeader header = {Unit(scale, threshold), static_cast<uint32_t>(alike.size())};
    const int bits = Planes(header.partials);
    const size_t start = tallies.size();
    tallies.resize(start + sizeof(header) + bits * stride);
    Write(header, &tallies[start]);
    for (const Term partial : alike) {
      AddPartial(partial.data, stride, bits, &tallies[start + sizeof(header)]);
    }
    left.erase(left.begin(), others);
  }
  return tallies;
}

bool AddTallies(std::span<const std::byte> tallies, std::span<float> sum) {
  do {
    if (tallies.size() < sizeof(TallyHeader)) return false;
    const auto header = Read<TallyHeader>(tallies.data());
    if (header.partials == 0 || header.partials > kMaxPartials) return false;
    const size_t size = sizeof(header) + Planes(header.partials) * PlaneBytes(sum.size());
    const std::byte* planes = tallies.data() + sizeof(header);
    if (tallies.size() < size || !InRange(planes, header.partials, sum.size())) return false;
    AddCounts(planes, header, sum);
    tallies = tallies.subspan(size);
  } while (!tallies.empty());
  return true;
}

}  // namespace gradkv::codecs
