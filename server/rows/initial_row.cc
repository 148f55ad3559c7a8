#include "server/rows/initial_row.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "server/rows/id_hash.h"
#include "tensor/kernels.h"

// All arithmetic here is +, -, *, / and sqrt, whose results IEEE 754 fixes. It does not fix log's.

namespace gradkv {
namespace {

constexpr size_t kBlock = 64;
using Block = std::array<double, kBlock>;

// SplitMix64, from a start of the row's own.
class Draws {
 public:
  Draws(uint64_t seed, int64_t id) : state_(MixBits(MixBits(seed) ^ HashOfId(id))) {}
  uint64_t Next() { return MixBits(state_ += kGoldenGamma); }

 private:
  uint64_t state_;
};

// For a positive normal number, to 11 digits: with x = m·2^e, it is e·ln 2 + 2·atanh((m-1)/(m+1)).
double Log(double x) {
  const auto bits = std::bit_cast<int64_t>(x);
  const int64_t exponent = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - (exponent << 52));
  const double t = (m - 1) / (m + 1);
  const double u = t * t;
  const double series =
      (((((u * (1. / 13) + 1. / 11) * u + 1. / 9) * u + 1. / 7) * u + 1. / 5) * u + 1. / 3) * u + 1;
  return static_cast<double>(exponent) * std::numbers::ln2 + 2 * t * series;
}

// The middle of one of 2^32 equal parts of (-1, 1), so it is never 0.
double Centered(uint64_t bits) { return (static_cast<int32_t>(bits) + 0.5) * 0x1p-31; }

void DrawUniform(Draws& draws, size_t count, Block& block) {
  for (size_t i = 0; i < count; ++i) block[i] = Centered(draws.Next());
}

// Marsaglia's polar method, which makes two numbers of each point that falls in the unit circle.
void DrawNormal(Draws& draws, size_t count, Block& block) {
  const size_t points = (count + 1) / 2;
  std::array<double, kBlock / 2> factors;

  // Short loops with no branch, so that the CPU works on several points at once.
  for (size_t i = 0; i < points;) {
    const uint64_t bits = draws.Next();
    const double x = block[2 * i] = Centered(bits);
    const double y = block[2 * i + 1] = Centered(bits >> 32);
    const double square = factors[i] = x * x + y * y;
    i += static_cast<size_t>(square < 1);
  }
  for (size_t i = 0; i < points; ++i) factors[i] = -2 * Log(factors[i]) / factors[i];
  for (size_t i = 0; i < points; ++i) {
    const double factor = std::sqrt(factors[i]);
    block[2 * i] *= factor;
    block[2 * i + 1] *= factor;
  }
}

void Store(const Block& block, size_t count, DType dtype, std::byte* output) {
  if (dtype == DType::kFloat64) {
    std::memcpy(output, block.data(), count * sizeof(double));
    return;
  }
  std::array<float, kBlock> floats;
  std::copy_n(block.begin(), count, floats.begin());
  ConvertFromFloat(floats.data(), count, dtype, output);
}

}  // namespace

void FillInitialRow(const RowInit& init, int64_t id, DType dtype, size_t width, std::byte* row) {
  if (init.distribution == RowInit::Distribution::kZeros || init.scale == 0) {
    std::memset(row, 0, width * ElementSize(dtype));
    return;
  }
  Draws draws(init.seed, id);
  Block block;
  for (size_t first = 0; first < width; first += kBlock) {
    const size_t count = std::min(kBlock, width - first);
    if (init.distribution == RowInit::Distribution::kUniform) {
      DrawUniform(draws, count, block);
    } else {
      DrawNormal(draws, count, block);
    }
    for (size_t i = 0; i < count; ++i) block[i] *= init.scale;
    Store(block, count, dtype, row + first * ElementSize(dtype));
  }
}

}  // namespace gradkv
