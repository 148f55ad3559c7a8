#include "tests/server/elastic/agenda.h"

namespace gradkv::sim {

absl::Duration Agenda::Latency() {
  if (rough_ && OneIn(200)) return UpTo(absl::Milliseconds(300));
  const uint64_t scale = uint64_t{8} << Below(10);
  return absl::Microseconds(scale + Below(scale));
}

bool Agenda::Step(absl::Time limit) {
  if (events_.empty() || events_.begin()->first > limit) {
    now_ = limit;
    return false;
  }
  const auto next = events_.extract(events_.begin());
  now_ = next.key();
  ++events_run_;
  std::move(next.mapped())();
  return true;
}

void Process::After(absl::Duration delay, Event event) {
  agenda_.After(delay, [this, event = std::move(event)]() mutable {
    if (dead_) return;
    frozen_ ? backlog_.push_back(std::move(event)) : std::move(event)();
  });
}

void Process::SetFrozen(bool frozen) {
  frozen_ = frozen;
  for (Event& event : std::exchange(backlog_, {})) Soon(std::move(event));
}

void Process::Kill() {
  dead_ = true;
  backlog_.clear();
}

}  // namespace gradkv::sim
