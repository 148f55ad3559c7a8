#ifndef GRADKV_SERVER_CODECS_TWO_BIT_H_
#define GRADKV_SERVER_CODECS_TWO_BIT_H_

// The exact way back of the 2-bit code. For each distinct scale, a tally says how many thresholds
// its n partials add up to at each element: one of 2n + 1 numbers. So two hosts take 3 bits an
// element if their scales are equal, and 4 if not.

#include <cstddef>
#include <span>
#include <vector>

#include "tensor/kernels.h"

namespace gradkv::codecs {

// The partials are valid bytes of TwoBitCode(threshold).
std::vector<std::byte> Tally(double threshold, size_t count, std::span<const Term> partials);

// Adds what the tallies stand for. False if they are malformed.
bool AddTallies(std::span<const std::byte> tallies, std::span<float> sum);

}  // namespace gradkv::codecs

#endif  // GRADKV_SERVER_CODECS_TWO_BIT_H_
