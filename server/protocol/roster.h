#ifndef GRADKV_SERVER_PROTOCOL_ROSTER_H_
#define GRADKV_SERVER_PROTOCOL_ROSTER_H_

// How a fixed job forms. Each daemon writes its own entries into the job's record by
// compare-and-swap, and whichever completes the ranks writes the view with them.

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/ids.h"

namespace gradkv {

using Daemons = std::map<uint64_t, const v1::DaemonInfo*>;
Daemons ById(std::span<const v1::DaemonInfo> daemons);

// Gives each of the view's hosts its share, and adds the other daemons that can help.
void ShareOut(const Daemons& daemons, peer::View& view);

// What one daemon has to say about one job.
struct Standing {
  uint64_t daemon = 0;
  std::vector<peer::Worker> waiting;  // In order of arrival.
  std::vector<peer::JobRecord::Holder> holding;
  bool drop = false;  // Ask all holders to free the kept job.
  size_t chunk_bytes = 0;
};

struct Amendment {
  peer::JobRecord record;  // Equal to the old one if there is nothing to write.
  std::vector<std::pair<uint64_t, absl::Status>> refused;  // Waiting workers, by session.
};

// The record as this daemon wants it: with its own entries up to date, without the workers and runs
// of daemons that are gone, and with a new view if all ranks wait and the previous run has ended.
// The daemon must already have started the run in record.view, if that is its to start.
Amendment Amend(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
                const Standing& standing, absl::Time now);

// Whether a daemon that has kept this run should free it: it was dropped, or a later run took over.
bool IsObsolete(const peer::JobRecord& record, uint64_t incarnation);

bool IsRunning(const peer::JobRecord& record);

// Why the workers in the record are still waiting.
std::string DescribeWait(const peer::JobRecord& record);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ROSTER_H_
