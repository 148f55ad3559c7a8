#include "server/exchange/peer_links.h"

#include "proto/convert.h"
#include "server/exchange/fragments.h"
#include "server/protocol/hub.h"

namespace gradkv {
namespace {

// Whether it is the first chunk, or all of a parcel. The many small chunks of a large compressed
// tensor must not delay the pings.
bool IsHead(const peer::Message& message) {
  return message.partial().chunk() == 0 && message.total().chunk() == 0 &&
         message.parcel().size() <= message.data().size();
}

// A priority cannot overtake what gRPC and the kernel have already taken, so an urgent message of
// up to this size does not go with the tensors.
constexpr size_t kMostUrgentBytes = size_t{16} << 10;

bool IsUrgent(const peer::Message& message) {
  return message.priority() > 0 && message.data().size() <= kMostUrgentBytes && IsHead(message);
}

bool IsBulk(const peer::Message& message) {
  if (IsUrgent(message)) return false;
  if (message.has_opening() || message.has_handover())
    return message.ByteSizeLong() > kMostUrgentBytes;
  return message.has_partial() || message.has_total() || message.has_piece() ||
         message.has_parcel() || message.has_global_batch() || message.has_fragment();
}

// A view grows with its hosts, so n² copies of it would be n³ bytes.
peer::Frame FirstFrame(const View& view, HostId from, HostId to) {
  peer::Frame first;
  first.set_from(Number(from));
  first.set_to(Number(to));
  peer::View& named = *first.mutable_view();
  if (!view.has_hub() || (!view.elastic() && (from == kHub || to == kHub))) {
    named = view.proto();
    return first;
  }
  first.set_daemon(view.host(to).daemon().id());
  named.set_job(view.proto().job());
  named.set_incarnation(view.proto().incarnation());
  if (view.elastic()) named.mutable_elastic();
  return first;
}

}  // namespace

void PeerLinks::Open(const View& view, HostId self, Dialer& dialer, const Listener& listener) {
  std::map<HostId, Address> addresses;
  for (const HostId host : view.hosts()) {
    if (host == self) continue;
    absl::StatusOr<Address> address = Address::Parse(view.host(host).daemon().address());
    if (!address.ok()) return listener.lost(host, address.status().message());
    addresses.emplace(host, *std::move(address));
  }
  plan_ = std::make_unique<const Plan>(view, self, std::move(addresses), dialer, listener);
  for (const HostId host : WatchedBy(view, self)) {
    Watch(host);
    if (!view.has_hub()) LinkTo(host, Lane::kBulk);
  }
}

void PeerLinks::Watch(HostId host) {
  if (plan_) LinkTo(host, Lane::kWatched);
}

Sender<peer::Frame>& PeerLinks::LinkTo(HostId host, Lane lane) {
  SenderPtr<peer::Frame>& link = outbound_[{host, lane}];
  if (link) return *link;
  ++open_streams_;
  const Listener& listener = plan_->listener;
  link = plan_->dialer.Link(
      plan_->addresses.at(host), lane == Lane::kWatched,
      {.on_message = [listener](const v1::Error& error) { listener.failed(FromProto(error)); },
       .on_end =
           [this, listener, host](const absl::Status& status) {
             --open_streams_;
             if (plan_) listener.lost(host, status.message());
             if (open_streams_ == 0) listener.closed();
           }});
  link->Send(FirstFrame(plan_->view, plan_->self, host));
  return *link;
}

PeerLinks::Lane PeerLinks::LaneFor(HostId to, const peer::Message& message) const {
  if (IsBulk(message)) return Lane::kBulk;
  if (outbound_.contains({to, Lane::kWatched})) return Lane::kWatched;
  return IsUrgent(message) ? Lane::kUrgent : Lane::kBulk;
}

void PeerLinks::Send(HostId to, peer::Message message) {
  if (!plan_) return;
  if (!NeedsFragments(message)) return SendWhole(to, std::move(message));
  for (peer::Message& fragment : Fragments(message)) SendWhole(to, std::move(fragment));
}

void PeerLinks::SendWhole(HostId to, peer::Message message) {
  Sender<peer::Frame>& link = LinkTo(to, LaneFor(to, message));
  peer::Frame frame;
  *frame.add_messages() = std::move(message);
  link.Send(std::move(frame));
}

void PeerLinks::Close(const absl::Status& failure) {
  const std::unique_ptr<const Plan> plan = std::move(plan_);  // It may be what keeps this alive.
  for (const auto& [place, link] : std::exchange(outbound_, {})) {
    // Of a job that has finished, nothing else is needed any more.
    link->Close(place.second == Lane::kWatched ? failure : absl::CancelledError());
  }
  for (const SenderPtr<v1::Error>& link : std::exchange(inbound_, {})) {
    if (!failure.ok()) ReportFailure(*link, failure);
  }
}

void ReportFailure(Sender<v1::Error>& link, const absl::Status& failure) {
  link.Send(ToProto(failure));
  link.Close(absl::OkStatus());
}

}  // namespace gradkv
