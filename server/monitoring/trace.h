#ifndef GRADKV_SERVER_MONITORING_TRACE_H_
#define GRADKV_SERVER_MONITORING_TRACE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/io/event_loop.h"
#include "server/monitoring/call_record.h"

namespace gradkv {

// A file of calls in Chrome's JSON trace format: a process for each client, and a slice for each
// call. That format may lack its closing bracket, so a killed daemon's file opens too.
class Trace {
 public:
  static constexpr size_t kMostBytes = size_t{1} << 30;

  // Makes the folder if need be, and a new file in it, which stops growing at `most_bytes`.
  static absl::StatusOr<std::unique_ptr<Trace>> Open(const std::string& folder, EventLoop& loop,
                                                     size_t most_bytes = kMostBytes);

  // Writes the rest. Only once the loop has stopped.
  ~Trace();

  void Add(CallRecord call);  // On the loop.

  const std::string& path() const;

 private:
  class File;

  Trace(std::unique_ptr<File> file, EventLoop& loop);

  void WriteSoon();

  const std::unique_ptr<File> file_;
  EventLoop& loop_;
  std::vector<CallRecord> waiting_;
  size_t dropped_ = 0;
  bool writing_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_MONITORING_TRACE_H_
