#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/doctor/judge.h"
#include "cli/status_text.h"
#include "cli/text.h"

namespace gradkv::cli {
namespace {

// A probe is short and has one connection, so only a difference by this factor counts.
constexpr double kTolerance = 2;
constexpr double kOneConnectionsLimit = 4e9;  // Above it, a CPU may be what holds a probe back.
constexpr double kSlowLink = 1.1e9;           // Below it, chunks should shrink to suit the link.

// 0 if no daemon states a speed. One that does not counts as the fastest that does.
double BoundOf(const Way& way, const v1::StatusReply& status) {
  double fastest = 0;
  for (const v1::DaemonInfo& daemon : status.daemons()) {
    fastest = std::max(fastest, daemon.nic_bits_per_second());
  }
  const auto speed = [fastest](const v1::DaemonInfo& daemon) {
    return daemon.nic_bits_per_second() > 0 ? daemon.nic_bits_per_second() : fastest;
  };
  return std::min(speed(way.from), speed(way.to));
}

Finding JudgeSpeed(const Way& way, const ClusterFacts& facts) {
  using enum Finding::Level;
  const auto finding = [&way](Finding::Level level, const std::string& text, std::string advice) {
    return Finding{level, "bandwidth",
                   absl::StrCat(NameOf(way.from), " to ", NameOf(way.to), ": ", text),
                   std::move(advice)};
  };
  if (!way.probe.ok()) {
    return finding(kProblem, std::string(way.probe.status().message()),
                   "small messages pass but bulk data does not; see that both hosts and all "
                   "between them have the same MTU");
  }
  const double measured = way.probe->bits_per_second();
  const double bound = BoundOf(way, *facts.status);
  const std::string speed = FormatRoughSpeed(measured);
  const std::string text =
      bound > 0 ? absl::StrFormat("%s, %.0f%% of the %s that --nic-speed allows", speed,
                                  100 * measured / bound, FormatBitsPerSecond(bound))
                : speed + ", and no --nic-speed to compare with";
  const bool slow = bound > 0 ? measured < bound / kTolerance : measured < kSlowLink;
  if (slow && facts.running_job) {
    return finding(kWarning, text, "measure again when no job shares the link");
  }
  if (slow && bound == 0) {
    return finding(kWarning, text,
                   "give these daemons their --nic-speed, so that chunks shrink to suit the link");
  }
  if (slow && measured > kOneConnectionsLimit) {
    return finding(kWarning, text,
                   "one connection may not fill such a link; compare with `gradkv bench`, and if "
                   "that is as slow, lower --nic-speed");
  }
  if (slow) {
    return finding(kProblem, text,
                   "see that --advertise names the fast network and that nothing else loads it or "
                   "the hosts; or lower --nic-speed on the slower host, so that it sums less");
  }
  if (bound > 0 && measured > bound * kTolerance) {
    return finding(kWarning, text,
                   "raise --nic-speed, which is in bits per second, unless it is meant to spare "
                   "this link");
  }
  return finding(kOk, text, "");
}

}  // namespace

Findings JudgeBandwidth(const ClusterFacts& facts) {
  Findings findings;
  for (const Way& way : facts.speeds) findings.push_back(JudgeSpeed(way, facts));
  if (findings.empty() && facts.running_job && facts.status->daemons_size() > 1) {
    findings.push_back({Finding::Level::kWarning, "bandwidth",
                        absl::StrCat("not measured, since job \"", *facts.running_job, "\" runs"),
                        "give --probe-time 1 to measure all the same, which slows the job"});
  }
  return findings;
}

}  // namespace gradkv::cli
