#include "server/exchange/relays.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/pending_calls.h"

namespace gradkv {
namespace {

constexpr size_t kPartBytes = size_t{1} << 20;

absl::Status Lost(const std::string& host, const absl::Status& why) {
  return absl::UnavailableError(
      absl::StrCat("lost the daemon on ", host, ", which has the job: ", why.message()));
}

}  // namespace

void Relays::Pass(const v1::DaemonInfo& holder, const std::string& job, Call call, Answer answer) {
  const absl::StatusOr<Address> address = Address::Parse(holder.address());
  if (!address.ok()) return std::move(answer)(Refusal(call, Lost(holder.host(), address.status())));
  Ptr& line = lines_[call.session];
  if (line == nullptr) line = Open(*address, holder.host(), job, call.session);

  const uint64_t id = ++last_request_;
  absl::Cord input = call.input.Lend();
  v1::Request part = *call.request;
  do {
    part.set_id(id);
    part.set_data(input.Subcord(0, kPartBytes));
    input.RemovePrefix(part.data().size());
    part.set_more(!input.empty());
    line->stream->Send(std::exchange(part, {}));
  } while (!input.empty());
  line->trips[id] = {std::move(call), std::move(answer)};
}

Relays::Ptr Relays::Open(const Address& address, const std::string& host, const std::string& job,
                         uint64_t session) {
  auto line = std::make_shared<Line>(session);
  line->stream = dialer_.Session(
      address,
      {.on_message = [this, line](const v1::Reply& part) { OnReply(*line, part); },
       .on_end = [this, line, host](const absl::Status& why) { OnEnd(*line, Lost(host, why)); }});
  v1::Request join;
  join.mutable_join()->set_job(job);
  line->stream->Send(std::move(join));
  return line;
}

void Relays::OnReply(Line& line, const v1::Reply& part) {
  const auto found = line.trips.find(part.id());
  if (found == line.trips.end()) return;  // The join's.
  if (found->second.refusal.ok()) Append(part, found->second);
  if (part.more()) return;
  Trip trip = std::move(line.trips.extract(found).mapped());
  if (line.trips.empty()) {
    line.stream->Close(absl::OkStatus());
    lines_.erase(line.session);
  }
  std::move(trip.answer)(trip.refusal.ok() ? std::move(trip.reply)
                                           : Refusal(trip.call, trip.refusal));
}

void Relays::Append(const v1::Reply& part, Trip& trip) {
  absl::Cord data = trip.reply.data();
  if (!part.data().empty()) {
    const absl::StatusOr<Buffer> counted = budget_.Allocate(part.data().size());
    if (!counted.ok()) {
      trip.refusal = counted.status();
      return trip.reply.Clear();
    }
    CopyCord(part.data(), counted->data());
    data.Append(counted->Lend());
  }
  trip.reply.MergeFrom(part);
  trip.reply.set_data(data);
  trip.reply.clear_more();
}

void Relays::OnEnd(Line& line, const absl::Status& why) {
  line.stream = nullptr;
  if (!line.trips.empty()) lines_.erase(line.session);
  for (auto& [id, trip] : std::exchange(line.trips, {})) {
    std::move(trip.answer)(Refusal(trip.call, why));
  }
}

}  // namespace gradkv
