// The code that sends only the values of largest magnitude. Among equals, the first ones win.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "absl/log/check.h"
#include "server/codecs/code.h"

namespace gradkv::codecs {
namespace {

// They are sent in order of index.
struct Entry {
  uint32_t index;
  float value;
};

// A magnitude that probably somewhat more than k values reach, judged from a sample.
float GuessBound(std::span<const float> values, size_t k) {
  constexpr size_t kStride = 61;  // A prime, so as not to stay in one column of a matrix.
  constexpr size_t kMargin = 8;
  std::vector<float> sample;
  for (size_t i = 0; i < values.size(); i += kStride) sample.push_back(std::abs(values[i]));
  const size_t rank = (k + k / 4) / kStride + kMargin;
  if (rank >= sample.size()) return 0;
  std::ranges::nth_element(sample, sample.begin() + rank, std::greater());
  return sample[rank];
}

// All values above `bound`, and as many of the first ones at it as it takes to have k.
std::vector<Entry> Candidates(std::span<const float> values, size_t k, float bound) {
  std::vector<Entry> entries;
  entries.reserve(2 * k);
  for (uint32_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) > bound) [[unlikely]]
      entries.push_back({i, values[i]});
  }
  for (uint32_t i = 0; i < values.size() && entries.size() < k; ++i) {
    if (std::abs(values[i]) == bound) entries.push_back({i, values[i]});
  }
  return entries;
}

// The guess changes only how long this takes.
std::vector<Entry> Largest(std::span<const float> values, size_t k) {
  CHECK_LE(values.size(), std::numeric_limits<uint32_t>::max());
  std::vector<Entry> entries = Candidates(values, k, GuessBound(values, k));
  if (entries.size() < k) entries = Candidates(values, k, 0);
  std::ranges::nth_element(entries, entries.begin() + k, [](Entry a, Entry b) {
    const float x = std::abs(a.value);
    const float y = std::abs(b.value);
    return x != y ? x > y : a.index < b.index;
  });
  entries.resize(k);
  std::ranges::sort(entries, {}, &Entry::index);
  return entries;
}

class TopK final : public Code {
 public:
  explicit TopK(double ratio) : ratio_(ratio) {}

  size_t Size(size_t count) const override { return K(count) * sizeof(Entry); }

  void Encode(std::span<const float> values, std::byte* bytes) const override {
    std::memcpy(bytes, Largest(values, K(values.size())).data(), Size(values.size()));
  }

  bool IsValid(const std::byte* bytes, size_t count) const override {
    size_t next = 0;
    for (size_t at = 0, end = Size(count); at < end; at += sizeof(Entry)) {
      const size_t index = Read<Entry>(bytes + at).index;
      if (index < next || index >= count) return false;
      next = index + 1;
    }
    return true;
  }

  void Add(const std::byte* bytes, double scale, std::span<float> sum) const override {
    for (size_t at = 0, end = Size(sum.size()); at < end; at += sizeof(Entry)) {
      const auto entry = Read<Entry>(bytes + at);
      sum[entry.index] += static_cast<float>(scale) * entry.value;
    }
  }

 private:
  size_t K(size_t count) const {
    return std::max<size_t>(std::llround(ratio_ * static_cast<double>(count)), 1);
  }

  double ratio_;
};

}  // namespace

std::unique_ptr<Code> TopKCode(double ratio) { return std::make_unique<TopK>(ratio); }

}  // namespace gradkv::codecs
