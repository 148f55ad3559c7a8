#include "tensor/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/container/fixed_array.h"
#include "absl/log/check.h"
#include "tensor/element_reader.h"
#include "tensor/kernels_simd.h"

namespace gradkv {
namespace {

template <typename From, typename To>
void Cast(const void* from, size_t count, void* to) {
  for (size_t i = 0; i < count; ++i) {
    From in;
    std::memcpy(&in, static_cast<const std::byte*>(from) + i * sizeof(From), sizeof(From));
    const To out = std::isnan(in) ? std::numeric_limits<To>::quiet_NaN() : static_cast<To>(in);
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof(To), &out, sizeof(To));
  }
}

}  // namespace

void Combine(DType dtype, size_t count, std::span<const Term> terms,
             std::span<std::byte* const> outputs) {
  if (count == 0) return;
  if (terms.empty()) {
    for (std::byte* output : outputs) std::memset(output, 0, count * ElementSize(dtype));
  } else if (terms.size() == 1 && terms.front().scale == 1) {
    const std::byte* from = terms.front().data;
    for (std::byte* output : outputs) {
      if (output != from) std::memcpy(output, from, count * ElementSize(dtype));
    }
  } else {
    simd::Sum(dtype, count, terms, outputs);
  }
}

void CombineCords(DType dtype, size_t count, std::span<const CordTerm> terms, std::byte* output,
                  std::byte* second_output) {
  std::array<std::byte*, 2> places = {output, second_output};
  const std::span outputs(places.data(), second_output != nullptr ? 2 : 1);
  const size_t element_size = ElementSize(dtype);
  absl::FixedArray<ElementReader, 4> readers(terms.size());
  absl::FixedArray<Term> runs(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    CHECK_EQ(terms[i].data.size(), count * element_size);
    readers[i].Start(terms[i].data, element_size);
  }
  while (count > 0) {
    size_t run = count;
    for (const ElementReader& reader : readers) run = std::min(run, reader.Available());
    for (size_t i = 0; i < terms.size(); ++i) runs[i] = {readers[i].Take(run), terms[i].scale};
    Combine(dtype, run, runs, outputs);
    for (std::byte*& next : outputs) next += run * element_size;
    count -= run;
  }
}

void ConvertFromFloat(const float* from, size_t count, DType dtype, std::byte* to) {
  CHECK(!IsInteger(dtype));
  if (dtype == DType::kFloat64) return Cast<float, double>(from, count, to);
  simd::Narrow(from, count, dtype, to);
}

void ConvertToFloat(DType dtype, const std::byte* from, size_t count, float* to) {
  CHECK(!IsInteger(dtype));
  if (dtype == DType::kFloat64) return Cast<double, float>(from, count, to);
  simd::Widen(dtype, from, count, to);
}

}  // namespace gradkv
