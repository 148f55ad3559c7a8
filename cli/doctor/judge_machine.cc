#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/doctor/judge.h"

namespace gradkv::cli {
namespace {

constexpr int kOldestArchitecture = 60;  // The first in tools/cuda.bzl.

Finding JudgeMissingGpus(const MachineFacts& facts) {
  using enum Finding::Level;
  const std::string why(facts.gpus.status().message());
  if (!absl::IsUnavailable(facts.gpus.status())) {
    return {kProblem, "gpu", why,
            "see that `nvidia-smi` works here and shows CUDA 12 or later; after an upgrade of the "
            "driver, reboot"};
  }
  // Empty and -1 are how GPUs are hidden on purpose.
  if (const std::string asked = facts.visible_devices.value_or("");
      !asked.empty() && asked != "-1") {
    return {kWarning, "gpu", absl::StrCat(why, ", though CUDA_VISIBLE_DEVICES is ", asked),
            "correct that variable, or give this host or container its GPUs and their driver"};
  }
  return {kOk, "gpu", why + ", so workers here can use only host memory", ""};
}

Findings JudgeGpus(const MachineFacts& facts) {
  using enum Finding::Level;
  if (!facts.gpus.ok()) return {JudgeMissingGpus(facts)};
  const std::vector<CudaGpu>& gpus = *facts.gpus;
  Findings findings;
  std::vector<std::string> names;
  int strangers = 0;
  for (size_t i = 0; i < gpus.size(); ++i) {
    names.push_back(absl::StrCat("sm_", gpus[i].architecture));
    if (gpus[i].architecture < kOldestArchitecture) {
      findings.push_back({kProblem, "gpu",
                          absl::StrCat("GPU ", i, " is ", names.back(), ", and gradkv needs sm_",
                                       kOldestArchitecture, " or later"),
                          "leave it out of CUDA_VISIBLE_DEVICES"});
    }
    for (size_t j = 0; j < i; ++j) strangers += !gpus[i].can_access[j] || !gpus[j].can_access[i];
  }
  findings.insert(findings.begin(),
                  {kOk, "gpu",
                   absl::StrCat(gpus.size(), gpus.size() == 1 ? " GPU: " : " GPUs: ",
                                absl::StrJoin(names, ", ")),
                   ""});
  if (gpus.size() > 1 && !facts.links.ok()) {
    findings.push_back({kWarning, "gpu",
                        absl::StrCat("their links are unknown: ", facts.links.message()),
                        "put the driver's libnvidia-ml.so.1 on the library path, or give the "
                        "daemon --topology"});
  }
  if (strangers > 0) {
    findings.push_back(
        {kWarning, "gpu",
         absl::StrCat(strangers, " of ", gpus.size() * (gpus.size() - 1) / 2,
                      " pairs have no peer access, so their data goes through host memory"),
         "if `nvidia-smi topo -p2p r` should show more, look at the host's IOMMU "
         "and ACS settings; `gradkv plan` shows what it costs"});
  }
  return findings;
}

Finding JudgeNccl(const MachineFacts& facts, bool wanted) {
  using enum Finding::Level;
  if (wanted && !facts.gpus.ok()) {
    return {kWarning, "nccl", "--local-reduce asks for NCCL, but there is no GPU",
            "leave --local-reduce out on this host"};
  }
  if (facts.nccl_version.ok()) return {kOk, "nccl", "version " + *facts.nccl_version, ""};
  if (!wanted)
    return {kOk, "nccl", "none that can be used, and only --local-reduce asks for it", ""};
  return {kProblem, "nccl", std::string(facts.nccl_version.status().message()),
          "put the folder with libnccl.so.2, version 2.11 or later, in the daemon's "
          "LD_LIBRARY_PATH, or give --local-reduce tree"};
}

}  // namespace

Findings JudgeMachine(const MachineFacts& facts, bool wants_nccl) {
  Findings findings = JudgeGpus(facts);
  findings.push_back(JudgeNccl(facts, wants_nccl));
  return findings;
}

}  // namespace gradkv::cli
