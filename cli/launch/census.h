#ifndef GRADKV_CLI_LAUNCH_CENSUS_H_
#define GRADKV_CLI_LAUNCH_CENSUS_H_

// What an elastic launch learns from the daemons' status. Its workers may name their job
// themselves, so no question here is about one job.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/credentials.h"

namespace gradkv::cli {

// Of the elastic jobs on a launch's own daemons.
struct Census {
  int workers = 0;
  uint64_t steps = 0;
};

// Nothing if a daemon does not answer.
std::optional<Census> TakeCensus(const std::vector<std::string>& addresses);

// Whether two addresses lead to one daemon. False if either gives no answer.
bool IsSameDaemon(const std::string& one, const std::string& other,
                  const CredentialFiles& credentials);

// Whether draining the daemon would end a job for others: a fixed one that it takes part in or, if
// it `coordinates`, an elastic one that has workers anywhere.
bool IsNeeded(const std::string& address, bool coordinates, const CredentialFiles& credentials);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_CENSUS_H_
