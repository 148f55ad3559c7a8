#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_UPDATE_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_UPDATE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// All that one step does to what this host holds.
struct StagedStep {
  struct Dense {
    Buffer total;
    double weight = 0;
  };

  // Each host's rows with its weight, in order of host: for the shards whose home this is, and for
  // those whose backup it is.
  using Rows = std::vector<std::vector<ScaledRows>>;

  std::map<std::string, Optimizer> optimizers;
  std::map<std::string, Dense> dense;
  std::map<std::string, Rows> tables;
};

// Needs no other host, so it finishes in a sealed view too. Nothing may read a dense key meanwhile.
void ApplyStep(ProtocolCore& core, StagedStep step,
               absl::AnyInvocable<void(v1::StepOutcome) &&> done);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_UPDATE_H_
