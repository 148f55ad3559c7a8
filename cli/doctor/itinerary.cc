#include "cli/doctor/itinerary.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace gradkv::cli {
namespace {

std::vector<const v1::StatusReply*> Answers(const v1::StatusReply& status) {
  std::vector<const v1::StatusReply*> answers = {&status};
  for (const v1::StatusReply& other : status.others()) {
    if (!other.has_error()) answers.push_back(&other);
  }
  return answers;
}

std::vector<v1::DaemonInfo> Ring(const v1::StatusReply& status) {
  std::vector<v1::DaemonInfo> ring;
  for (const v1::StatusReply* answer : Answers(status)) {
    if (!answer->self().address().empty()) ring.push_back(answer->self());
  }
  std::ranges::sort(ring, {}, [](const v1::DaemonInfo& daemon) {
    const double stated = daemon.nic_bits_per_second();
    return std::tuple(stated > 0 ? stated : std::numeric_limits<double>::max(), daemon.address());
  });
  return ring;
}

}  // namespace

std::vector<Way> WaysToTry(const v1::StatusReply& status) {
  const std::vector<v1::DaemonInfo> ring = Ring(status);
  if (ring.size() == 1) return {{.from = ring[0], .to = ring[0]}};
  std::vector<Way> ways;
  for (size_t i = 0; i < ring.size(); ++i) {
    for (size_t ahead = 1; ahead < ring.size() && ahead <= kMostDestinations; ++ahead) {
      ways.push_back({.from = ring[i], .to = ring[(i + ahead) % ring.size()]});
    }
  }
  return ways;
}

std::vector<Way> WaysToTime(const v1::StatusReply& status, std::span<const Way> tried) {
  const std::vector<v1::DaemonInfo> ring = Ring(status);
  std::vector<Way> ways;
  for (size_t i = 0; ring.size() > 1 && i < ring.size(); ++i) {
    const Way next{.from = ring[i], .to = ring[(i + 1) % ring.size()]};
    const auto works = [&next](const Way& way) {
      return way.from.id() == next.from.id() && way.to.id() == next.to.id() && way.probe.ok();
    };
    if (std::ranges::any_of(tried, works)) ways.push_back(next);
  }
  return ways;
}

std::optional<std::string> RunningJob(const v1::StatusReply& status) {
  for (const v1::StatusReply* answer : Answers(status)) {
    for (const v1::JobStatus& job : answer->jobs()) {
      if (job.state() == v1::JobStatus::STATE_RUNNING) return job.name();
    }
  }
  return std::nullopt;
}

}  // namespace gradkv::cli
