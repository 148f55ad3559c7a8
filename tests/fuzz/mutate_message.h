#ifndef GRADKV_TESTS_FUZZ_MUTATE_MESSAGE_H_
#define GRADKV_TESTS_FUZZ_MUTATE_MESSAGE_H_

#include <span>
#include <string_view>

#include "google/protobuf/message.h"
#include "tests/fuzz/dice.h"

namespace gradkv::fuzz {

// Changes one or a few fields, at any depth, by reflection. A string becomes one of `words`, or a
// long run of letters, so that a path leads only where the caller's words do.
void MutateMessage(google::protobuf::Message& message, std::span<const std::string_view> words,
                   Dice& dice);

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_MUTATE_MESSAGE_H_
