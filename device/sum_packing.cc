#include "device/sum_packing.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/log/check.h"

namespace gradkv {
namespace {

constexpr size_t kVectorBytes = SumLaunch::kVectorBytes;

size_t Skew(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
}

// Sets `head` and `vectors`. A term that is out of step with the output is read up to 15 bytes
// beyond each vector, so the vectors then keep that far from both ends.
void FindVectors(const Sum& sum, size_t element_size, SumLaunch::Sum& packed) {
  const size_t skew = Skew(sum.output);
  const bool in_step =
      std::ranges::all_of(sum.terms, [&](const Term& term) { return Skew(term.data) == skew; });
  const size_t margin = in_step ? 0 : kVectorBytes;
  const size_t head = (kVectorBytes - skew) % kVectorBytes + margin;
  const size_t bytes = sum.count * element_size;
  if (skew % element_size != 0 || bytes < head + margin) return;
  packed.head = head / element_size;
  packed.vectors = (bytes - head - margin) / kVectorBytes;
}

void Append(const Sum& sum, size_t element_size, SumLaunch& launch) {
  SumLaunch::Sum& packed = launch.sums[launch.sum_count++];
  packed = {.output = sum.output,
            .count = sum.count,
            .first_block = launch.blocks,
            .first_term = static_cast<uint16_t>(launch.term_count),
            .terms = static_cast<uint8_t>(sum.terms.size())};
  FindVectors(sum, element_size, packed);
  for (const Term& term : sum.terms) launch.terms[launch.term_count++] = {term.data, term.scale};
  const size_t items = packed.vectors + sum.count - packed.vectors * (kVectorBytes / element_size);
  launch.blocks += (items + SumLaunch::kItemsPerBlock - 1) / SumLaunch::kItemsPerBlock;
}

}  // namespace

std::vector<SumLaunch> PackSums(DType dtype, std::span<const Sum> sums) {
  std::vector<SumLaunch> launches;
  for (const Sum& sum : sums) {
    CHECK(!sum.terms.empty() && sum.terms.size() <= Sum::kMaxTerms);
    if (sum.count == 0) continue;
    if (launches.empty() || launches.back().sum_count == SumLaunch::kMaxSums ||
        launches.back().term_count + sum.terms.size() > SumLaunch::kMaxTerms) {
      launches.emplace_back();
    }
    Append(sum, ElementSize(dtype), launches.back());
  }
  return launches;
}

}  // namespace gradkv
