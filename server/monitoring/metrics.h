#ifndef GRADKV_SERVER_MONITORING_METRICS_H_
#define GRADKV_SERVER_MONITORING_METRICS_H_

#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "gradkv/v1/gradkv.pb.h"
#include "proto/address.h"
#include "server/monitoring/call_record.h"

namespace gradkv {

// Serves /metrics to Prometheus: the daemon's status at that moment, and counts of its calls.
class Metrics {
 public:
  // Both run on the HTTP server's threads.
  struct Source {
    std::function<v1::StatusReply()> status;
    std::function<bool(std::string_view password)> admits;  // Null lets everybody in.
  };

  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(const Address& address, Source source);

  virtual ~Metrics() = default;

  // Waits for the requests in progress. Calls can still be counted.
  virtual void Stop() = 0;

  virtual void Count(const CallRecord& call) = 0;  // For one thread at a time.
  virtual int port() const = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_MONITORING_METRICS_H_
