#ifndef GRADKV_SERVER_SERVER_H_
#define GRADKV_SERVER_SERVER_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/config.h"

namespace gradkv {

// A daemon with its sockets open. Logs through spdlog's default logger.
class Server {
 public:
  // Validates the config. Does not wait for the coordinator or etcd.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Config config);

  // Ends the running jobs, with an error that names this daemon, and removes the sockets.
  virtual ~Server() = default;

  // Calls `idle` once, on any thread, as soon as no job needs this daemon. A job needs it
  // even after its own workers have closed, because it owns chunks for the others.
  virtual void WhenIdle(std::function<void()> idle) = 0;

  // Ends the fixed jobs at once, lets the elastic ones go on without this daemon from their next
  // step, and then calls `done` once, on any thread.
  virtual void Drain(std::function<void()> done) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_SERVER_H_
