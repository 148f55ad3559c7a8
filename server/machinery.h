#ifndef GRADKV_SERVER_MACHINERY_H_
#define GRADKV_SERVER_MACHINERY_H_

#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "server/exchange/traffic.h"
#include "server/io/event_loop.h"
#include "server/io/stream.h"
#include "server/local/local_back_end.h"
#include "server/protocol/actions.h"
#include "server/store/memory_budget.h"

namespace gradkv {

// How late a timeout may be noticed. A job that waits for nothing does not tick.
inline constexpr absl::Duration kTick = absl::Milliseconds(100);

// What a daemon's jobs share. It outlives them.
struct Machinery {
  // `report` runs as an event, when the task is done.
  void Start(Actions::Task task, LocalReducer* reducer,
             absl::AnyInvocable<void(const absl::Status&) const> report) const;

  EventLoop& loop;
  Dialer& dialer;
  LocalBackEnd& back_end;
  MemoryBudget& budget;
  Traffic& traffic;
  absl::Duration progress_timeout;
  std::string data_dir;
  absl::Duration liveness_timeout;
};

// For LocalBackEnd::ForWorkers.
std::vector<int> LocalRanksOf(const peer::View::Host& host);

}  // namespace gradkv

#endif  // GRADKV_SERVER_MACHINERY_H_
