#ifndef GRADKV_TESTS_FUZZ_DICE_H_
#define GRADKV_TESTS_FUZZ_DICE_H_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>

namespace gradkv::fuzz {

// All the choices behind one input. It uses none of the standard's distributions, which differ
// between libraries, so a seed means the same everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  size_t Below(size_t end) { return engine_() % end; }
  bool OneIn(size_t cases) { return Below(cases) == 0; }
  auto Pick(const auto& choices) { return choices[Below(std::size(choices))]; }

  // A number that is small, or at a power of two, or a neighbor of `usual`.
  int64_t EdgeInteger(int64_t usual = 0);
  double EdgeDouble();

 private:
  std::mt19937_64 engine_;
};

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_DICE_H_
