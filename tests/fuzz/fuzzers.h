#ifndef GRADKV_TESTS_FUZZ_FUZZERS_H_
#define GRADKV_TESTS_FUZZ_FUZZERS_H_

// Each counts its inputs as "accepted", or else by how far they came.

#include <string>
#include <vector>

#include "tests/fuzz/campaign.h"

namespace gradkv::fuzz {

// Text in any of the formats, through the readers, the model and the planner. The files are
// samples besides its own.
Fuzzer TopologyFuzzer(const std::vector<std::string>& files = {});

// The text of manifest.json, and the bytes of a safetensors file.
Fuzzer ManifestFuzzer();
Fuzzer SafetensorsFuzzer();

// Checkpoints whose checksums are right and whose contents are not, into running daemons.
Fuzzer LoadFuzzer();

// Whole sessions, on running daemons.
Fuzzer RequestFuzzer();

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_FUZZERS_H_
