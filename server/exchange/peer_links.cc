#include "server/exchange/peer_links.h"

#include "proto/convert.h"

namespace gradkv {
namespace {

// Whether it is the first chunk, or all of a parcel. The many small chunks of a large compressed
// tensor must not delay the pings.
bool IsHead(const peer::Message& message) {
  return message.partial().chunk() == 0 && message.total().chunk() == 0 &&
         message.parcel().size() <= message.data().size();
}

// A priority cannot overtake what gRPC and the kernel have already taken, so an urgent message of
// up to this size goes with the pings.
constexpr size_t kMostUrgentBytes = size_t{16} << 10;

bool IsBulk(const peer::Message& message) {
  if (message.priority() > 0 && message.data().size() <= kMostUrgentBytes && IsHead(message))
    return false;
  if (message.has_opening() || message.has_handover())
    return message.ByteSizeLong() > kMostUrgentBytes;
  return message.has_partial() || message.has_total() || message.has_piece() ||
         message.has_parcel() || message.has_global_batch();
}

}  // namespace

void PeerLinks::Open(const View& view, HostId self, Dialer& dialer, const Listener& listener) {
  for (const HostId host : view.hosts()) {
    if (host == self) continue;
    const absl::StatusOr<Address> address = Address::Parse(view.host(host).daemon().address());
    if (!address.ok()) return listener.lost(host, address.status().message());

    peer::Frame first;
    *first.mutable_view() = view.proto();
    first.set_from(Number(self));
    first.set_to(Number(host));
    const auto dial = [&](bool watched) {
      ++open_streams_;
      SenderPtr<peer::Frame> sender = dialer.Link(
          *address, watched,
          {.on_message = [listener](const v1::Error& error) { listener.failed(FromProto(error)); },
           .on_end =
               [this, listener, host](const absl::Status& status) {
                 --open_streams_;
                 if (outbound_.contains(host)) listener.lost(host, status.message());
                 if (open_streams_ == 0) listener.closed();
               }});
      sender->Send(first);
      return sender;
    };
    // Pings would queue behind tensors, and a busy link be taken for a dead one.
    outbound_[host] = {.control = dial(/*watched=*/true), .bulk = dial(/*watched=*/false)};
  }
}

void PeerLinks::Send(HostId to, peer::Message message) {
  const auto found = outbound_.find(to);
  if (found == outbound_.end()) return;
  bytes_sent_ += message.data().size();
  Sender<peer::Frame>& link = IsBulk(message) ? *found->second.bulk : *found->second.control;
  peer::Frame frame;
  *frame.add_messages() = std::move(message);
  link.Send(std::move(frame));
}

void PeerLinks::Close(const absl::Status& failure) {
  for (const auto& [host, pair] : std::exchange(outbound_, {})) {
    pair.control->Close(failure);
    pair.bulk->Close(absl::CancelledError());  // Every host has said that it needs nothing more.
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
