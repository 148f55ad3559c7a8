#include "cli/doctor.h"

#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/gather.h"
#include "cli/doctor/judge.h"

namespace gradkv::cli {

absl::StatusOr<absl::Duration> ParseProbeTime(std::string_view text) {
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds >= 0 && seconds <= 10) {
    return absl::Seconds(seconds);
  }
  return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not 0 to 10 seconds"));
}

int Doctor(const DoctorOptions& options) {
  std::vector<Address> etcd;
  etcd.reserve(options.etcd.size());
  for (const EtcdUrl& url : options.etcd) etcd.push_back(url.address);
  Findings findings =
      JudgeCluster(GatherCluster(options.endpoint, options.coordinator, etcd, options.probe_time));
  const Findings machine = JudgeMachine(GatherMachine(), options.wants_nccl);
  findings.insert(findings.end(), machine.begin(), machine.end());
  std::cout << (options.json ? FindingsAsJson(findings) : FindingsAsText(findings));
  return Count(findings, Finding::Level::kProblem) > 0 ? 1 : 0;
}

}  // namespace gradkv::cli
