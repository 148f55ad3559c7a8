#include "server/cluster/coordinator.h"

#include <utility>

#include "server/cluster/pacing.h"

namespace gradkv {

Receiver<peer::Attendance> Coordinator::Accept(SenderPtr<peer::ClusterState> sender) {
  const uint64_t stream = ++last_stream_;
  attendees_[stream].sender = std::move(sender);
  return {.on_message =
              [this, stream](peer::Attendance message) {
                OnMessage(attendees_.at(stream), std::move(message));
              },
          .on_end =
              [this, stream](const absl::Status&) {
                attendees_.extract(stream).mapped().sender->Close(absl::OkStatus());
                OnChange();
              }};
}

void Coordinator::OnMessage(Attendee& attendee, peer::Attendance message) {
  if (message.has_daemon()) {
    attendee.daemon = message.daemon();
    OnChange();
  } else if (message.has_swap()) {
    ++attendee.swaps_seen;
    Swap(std::move(*message.mutable_swap()));
  }
  peer::ClusterState state = State();
  Tell(attendee, state);
}

void Coordinator::Swap(peer::JobRecord record) {
  const std::string name = record.name();
  const auto found = jobs_.find(name);
  if (record.revision() != (found == jobs_.end() ? 0 : found->second.revision())) return;
  if (IsEmpty(record)) {
    jobs_.erase(name);
  } else {
    record.set_revision(++last_revision_);
    jobs_[name] = std::move(record);
  }
  OnChange();
}

void Coordinator::OnChange() {
  ++changes_;
  if (std::exchange(announcing_, true)) return;
  const absl::Duration wait =
      announced_at_ + TimeBetweenAnnouncements(attendees_.size()) - SteadyNow();
  if (wait > absl::ZeroDuration()) return loop_.After(wait, [this] { Announce(); });
  loop_.Run([this] { Announce(); });
}

void Coordinator::Announce() {
  announcing_ = false;
  peer::ClusterState state = State();
  for (auto& [stream, attendee] : attendees_) {
    if (attendee.changes_seen != changes_) Tell(attendee, state);
  }
  announced_at_ = SteadyNow();
}

void Coordinator::Tell(Attendee& attendee, peer::ClusterState& state) const {
  if (!attendee.daemon) return;
  attendee.changes_seen = changes_;
  state.set_swaps_seen(attendee.swaps_seen);
  attendee.sender->Send(state);
}

peer::ClusterState Coordinator::State() const {
  // A daemon that reconnected may be here before its old stream has been given up.
  std::map<std::pair<std::string, uint64_t>, const v1::DaemonInfo*> daemons;
  for (const auto& [stream, attendee] : attendees_) {
    if (const auto& daemon = attendee.daemon) daemons[{daemon->address(), daemon->id()}] = &*daemon;
  }
  peer::ClusterState state;
  for (const auto& [key, daemon] : daemons) *state.add_daemons() = *daemon;
  for (const auto& [name, record] : jobs_) *state.add_jobs() = record;
  return state;
}

}  // namespace gradkv
