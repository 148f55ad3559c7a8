#ifndef GRADKV_TESTS_FUZZ_MUTATE_TEXT_H_
#define GRADKV_TESTS_FUZZ_MUTATE_TEXT_H_

#include <span>
#include <string>
#include <string_view>

#include "tests/fuzz/dice.h"

namespace gradkv::fuzz {

// Makes one or a few changes to bytes, words or lines. `words` are those of the format.
void MutateText(std::string& text, std::span<const std::string_view> words, Dice& dice);

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_MUTATE_TEXT_H_
