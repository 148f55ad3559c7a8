#ifndef GRADKV_TESTS_FUZZ_CHECKPOINT_SAMPLE_H_
#define GRADKV_TESTS_FUZZ_CHECKPOINT_SAMPLE_H_

#include <vector>

#include "gradkv/v1/checkpoint.pb.h"
#include "server/store/fields.h"

namespace gradkv::fuzz {

// A checkpoint with one file.
struct CheckpointSample {
  v1::checkpoint::Manifest manifest;
  Fields tensors;
};

// The stored ones of formats 1 and 2. The first two are without their tables, whose 256 parts
// would take most of the time and draw most of the changes.
std::vector<CheckpointSample> ReadCheckpointSamples();

}  // namespace gradkv::fuzz

#endif  // GRADKV_TESTS_FUZZ_CHECKPOINT_SAMPLE_H_
