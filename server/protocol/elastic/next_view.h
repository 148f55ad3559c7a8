#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_NEXT_VIEW_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_NEXT_VIEW_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/roster.h"

namespace gradkv {

// From the applicants, which are live. None while they have too few workers.
std::optional<peer::View> FirstView(const std::string& job, const peer::Succession& succession,
                                    const Daemons& live, size_t chunk_bytes,
                                    absl::Time time_of_day);

// Once every member has reported, and the succession holds no other report.
struct Successor {
  std::optional<peer::View> view;
  absl::Status ending;  // If there is no view.
};
Successor NextView(const peer::Succession& succession, const Daemons& live);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_NEXT_VIEW_H_
