#ifndef GRADKV_TESTS_FUZZ_CAMPAIGN_H_
#define GRADKV_TESTS_FUZZ_CAMPAIGN_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message.h"
#include "tests/fuzz/dice.h"

namespace gradkv::fuzz {

// The fuzzers' daemons have this limit, and no single `new` of any fuzzer may ask for more.
inline constexpr size_t kMemoryLimit = size_t{32} << 20;

// What each byte from `new[]` holds until it is written.
inline constexpr char kUnwritten = '\xA5';

// How often each outcome was seen.
using Tally = std::map<std::string, uint64_t>;

// One input, while it is made and tried.
class Trial : public Dice {
 public:
  Trial(uint64_t seed, bool shown, Tally& tally)
      : Dice(seed), seed_(seed), shown_(shown), tally_(tally) {}

  uint64_t seed() const { return seed_; }
  void Count(const std::string& outcome) { ++tally_[outcome]; }

  // These print only if the user asked for that.
  void Show(std::string_view text) const;
  void Show(std::string_view what, const google::protobuf::Message& message) const;

 private:
  const uint64_t seed_;
  const bool shown_;
  Tally& tally_;
};

using Fuzzer = std::function<void(Trial&)>;

// Tries one input after another, from `first_seed` on. An input that breaks a rule, crashes or
// hangs ends the process, after a line that says how to replay it.
struct Campaign {
  Tally Run(const Fuzzer& fuzzer) const;  // "inputs" is how many there were.

  std::string name;
  uint64_t first_seed = 0;
  uint64_t inputs = UINT64_MAX;
  absl::Duration time = absl::InfiniteDuration();
  bool shown = false;
  absl::Duration patience = absl::Minutes(3);  // For one input.
};

// These end the process unless the rule is kept.
void Require(bool kept, std::string_view rule, std::string_view detail = "");
void RequireOk(const absl::Status& status, std::string_view rule);

std::string ReadSample(const std::filesystem::path& path);

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_CAMPAIGN_H_
