#ifndef GRADKV_CLI_DOCTOR_ITINERARY_H_
#define GRADKV_CLI_DOCTOR_ITINERARY_H_

// Which ways between daemons are worth trying. `status` has the other daemons' answers.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/doctor/facts.h"

namespace gradkv::cli {

inline constexpr size_t kMostDestinations = 15;

// From each daemon that has answered to the next kMostDestinations in a ring, which in a small
// cluster is all. A lone daemon tries its own address.
std::vector<Way> WaysToTry(const v1::StatusReply& status);

// From each to the next, if that way works. The ring is in order of --nic-speed, so that a fast
// host is not only measured against slow ones.
std::vector<Way> WaysToTime(const v1::StatusReply& status, std::span<const Way> tried);

std::optional<std::string> RunningJob(const v1::StatusReply& status);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_ITINERARY_H_
