#include "tests/fuzz/dice.h"

#include <array>
#include <limits>

namespace gradkv::fuzz {

int64_t Dice::EdgeInteger(int64_t usual) {
  static constexpr auto kWidths = std::to_array({31, 32, 46, 53, 61, 62, 63});
  const uint64_t nudge = Below(3) - 1;  // Unsigned, so that sums wrap around.
  switch (Below(6)) {
    case 0:
      return Below(9);
    case 1:
      return usual + nudge;
    case 2:
      return (uint64_t{1} << Below(24)) + nudge;
    case 3:
      return (uint64_t{1} << Pick(kWidths)) + nudge;
    case 4:
      return -(uint64_t{1} << Below(OneIn(2) ? 6 : 64));
    default:
      return static_cast<uint64_t>(usual) << Below(OneIn(2) ? 4 : 64);
  }
}

double Dice::EdgeDouble() {
  using Limits = std::numeric_limits<double>;
  static constexpr auto kEdges =
      std::to_array({0., 1., 0.5, 0.999999, 2., 1e-9, 1e-40, 1e18, 1e19, 1e39, Limits::denorm_min(),
                     Limits::max(), Limits::infinity(), Limits::quiet_NaN()});
  const double edge = Pick(kEdges);
  return OneIn(5) ? -edge : edge;
}

}  // namespace gradkv::fuzz
