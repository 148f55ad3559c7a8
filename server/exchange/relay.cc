#include "server/exchange/relay.h"

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/pending_calls.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

constexpr size_t kPartBytes = size_t{1} << 20;
constexpr uint64_t kJoinId = 1;
constexpr uint64_t kCallId = 2;

struct Trip {
  void OnReply(v1::Reply part) {
    if (part.id() != kCallId || !answer) return;
    const bool more = part.more();
    data.Append(part.data());
    part.clear_data();
    part.clear_more();
    reply.MergeFrom(part);
    if (more) return;
    reply.set_data(data);
    std::exchange(answer, nullptr)(std::move(reply));
    session->Close(absl::OkStatus());
  }

  void OnEnd(const absl::Status& status) {
    session = nullptr;
    if (!answer) return;
    const std::string why = absl::StrCat("lost the daemon on ", host, ", which has the job");
    std::exchange(
        answer, nullptr)(Refusal(call, WithContext(why, absl::UnavailableError(status.message()))));
  }

  Call call;
  std::string host;
  absl::AnyInvocable<void(v1::Reply) &&> answer;
  SenderPtr<v1::Request> session;
  v1::Reply reply;
  absl::Cord data;
};

}  // namespace

void Relay(Dialer& dialer, const v1::DaemonInfo& holder, const std::string& job, Call call,
           absl::AnyInvocable<void(v1::Reply) &&> answer) {
  const auto trip = std::make_shared<Trip>(std::move(call), holder.host(), std::move(answer));
  const absl::StatusOr<Address> address = Address::Parse(holder.address());
  if (!address.ok()) return trip->OnEnd(address.status());
  trip->session = dialer.Session(
      *address, {.on_message = [trip](v1::Reply part) { trip->OnReply(std::move(part)); },
                 .on_end = [trip](const absl::Status& status) { trip->OnEnd(status); }});

  v1::Request join;
  join.set_id(kJoinId);
  join.mutable_join()->set_job(job);
  trip->session->Send(std::move(join));
  absl::Cord input = trip->call.input.size() > 0 ? trip->call.input.Lend() : absl::Cord();
  v1::Request part = *trip->call.request;
  do {
    part.set_id(kCallId);
    part.set_data(input.Subcord(0, kPartBytes));
    input.RemovePrefix(part.data().size());
    part.set_more(!input.empty());
    trip->session->Send(std::exchange(part, {}));
  } while (!input.empty());
}

}  // namespace gradkv
