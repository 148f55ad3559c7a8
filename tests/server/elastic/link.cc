#include "tests/server/elastic/link.h"

#include <string>

namespace gradkv::sim {
namespace {

bool MayRepeat(const peer::Message& message) {
  return message.has_handover() || message.has_opening() || message.has_pushed() ||
         message.has_ready() || message.has_pause() || message.has_dismissal() ||
         message.has_cutoff() || message.has_overrun() || message.has_dropouts();
}

}  // namespace

void Link::Send(peer::Message message) {
  if (ended_) return;
  if (MayRepeat(message) && agenda_.OneIn(12)) {
    Carry(message, agenda_.Latency() * (1 + agenda_.Below(30)));
  }
  Carry(std::move(message), agenda_.Latency());
}

void Link::Carry(peer::Message message, absl::Duration delay) {
  ends_.receiver.After(delay,
                       [this, keep = shared_from_this(), message = std::move(message)]() mutable {
                         if (ended_ && agenda_.OneIn(2)) return;
                         if (ends_.is_cut() || ends_.is_held(message)) {
                           stuck_ = ends_.is_cut();
                           ReviewSilence();
                           return stalled_.push_back(std::move(message));
                         }
                         // Borrowed memory is read as late as a network could read it.
                         message.set_data(absl::Cord(std::string(message.data())));
                         ends_.deliver(std::move(message));
                       });
}

void Link::Watch() {
  if (!std::exchange(watched_, true)) Review();
}

void Link::Review() {
  if (ends_.receiver.dead()) return Break();
  for (peer::Message& message : std::exchange(stalled_, {})) {
    Carry(std::move(message), agenda_.Latency());
  }
  stuck_ &= ends_.is_cut();
  ReviewSilence();
}

void Link::ReviewSilence() {
  const bool silent = watched_ ? ends_.is_cut() || !ends_.receiver.running() : stuck_;
  if (std::exchange(silent_, silent) == silent) return;
  agenda_.After(kLivenessTimeout + agenda_.UpTo(kLivenessTimeout / 4),
                [this, keep = shared_from_this(), silence = ++silences_] {
                  if (silent_ && silence == silences_) Break();
                });
}

void Link::Break() {
  if (std::exchange(ended_, true)) return;
  ends_.sender.Soon(ends_.lost);
  if (agenda_.OneIn(3)) ends_.sender.After(agenda_.UpTo(kLivenessTimeout), ends_.lost);
}

}  // namespace gradkv::sim
