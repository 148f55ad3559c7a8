#ifndef GRADKV_TESTS_SERVER_ELASTIC_LINK_H_
#define GRADKV_TESTS_SERVER_ELASTIC_LINK_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "server/protocol/ids.h"
#include "tests/server/elastic/agenda.h"

namespace gradkv::sim {

inline constexpr absl::Duration kLivenessTimeout = absl::Seconds(1);

// The way from one daemon to another in one view. Any message may overtake any other, and those of
// steps and handovers may come twice. None is lost until the link has ended. Unless it is
// watched, it notices only a death, or a cut that holds up a message.
class Link : public std::enable_shared_from_this<Link> {
 public:
  struct Ends {
    Process& sender;
    Process& receiver;
    std::function<bool()> is_cut;
    std::function<bool(const peer::Message&)> is_held;  // Unlike a cut, this is never noticed.
    std::function<void(peer::Message)> deliver;         // Runs in the receiver.
    std::function<void()> lost;                         // Runs in the sender, perhaps twice.
  };

  Link(Agenda& agenda, Ends ends) : agenda_(agenda), ends_(std::move(ends)) {}

  void Send(peer::Message message);
  void Watch();
  bool watched() const { return watched_; }
  void Review();  // After any change to the receiver, to a cut or to what is held.
  void Break();   // As a reset connection does.
  void Close() { ended_ = true; }

 private:
  void Carry(peer::Message message, absl::Duration delay);
  void ReviewSilence();

  Agenda& agenda_;
  const Ends ends_;
  bool ended_ = false;
  bool watched_ = false;
  bool stuck_ = false;
  bool silent_ = false;
  uint64_t silences_ = 0;
  std::vector<peer::Message> stalled_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_LINK_H_
