#ifndef GRADKV_CLI_DOCTOR_JUDGE_H_
#define GRADKV_CLI_DOCTOR_JUDGE_H_

// Pure functions from what was seen to what it means.

#include "cli/doctor/facts.h"
#include "cli/doctor/findings.h"

namespace gradkv::cli {

Findings JudgeCluster(const ClusterFacts& facts);

// The part of JudgeCluster that concerns `facts.speeds`. The facts have a status.
Findings JudgeBandwidth(const ClusterFacts& facts);

Findings JudgeMachine(const MachineFacts& facts, bool wants_nccl);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_JUDGE_H_
