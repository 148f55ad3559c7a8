#ifndef GRADKV_SERVER_LOCAL_LOCAL_REDUCER_H_
#define GRADKV_SERVER_LOCAL_LOCAL_REDUCER_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/local/local_pass.h"

namespace gradkv {

// Runs the passes of one job's workers on one host. The same pass always gives the same bits.
class LocalReducer {
 public:
  using Done = absl::AnyInvocable<void(absl::Status) &&>;

  // Every pass must be done by now. May run inside the last `done`, on whichever thread that is.
  virtual ~LocalReducer() = default;

  // Thread-safe, and never waits for another pass. Passes overlap and end in any order. `done`
  // runs once, on any thread, perhaps before Run returns, and may call Run.
  virtual void Run(LocalPass pass, Done done) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_LOCAL_REDUCER_H_
