#ifndef GRADKV_SERVER_PART_SETTINGS_H_
#define GRADKV_SERVER_PART_SETTINGS_H_

// What a valid Config means for each part of a daemon.

#include <string>

#include "absl/status/statusor.h"
#include "server/api/listener.h"
#include "server/config.h"
#include "server/io/endpoints.h"

namespace gradkv {

LocalOptions ToLocalOptions(const Config& config);
absl::StatusOr<TcpChoice> ChooseTcpFor(const Config& config);
Listener::Options ToListenerOptions(const Config& config);  // But for the address.

// It takes no more clients than it has descriptors for, or it could not even refuse the next.
v1::Limits LimitsOf(const Config& config);

std::string DescribeSecurity(const Config& config);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PART_SETTINGS_H_
