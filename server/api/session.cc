#include "server/api/session.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/api/replies.h"
#include "server/api/session_memory.h"
#include "server/api/translate.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr absl::Duration kDefaultJoinTimeout = absl::Seconds(60);

v1::Reply ReplyWith(const absl::Status& status) {
  v1::Reply reply;
  if (!status.ok()) *reply.mutable_error() = ToProto(status);
  return reply;
}

class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(const SessionServices& services, SenderPtr<v1::Reply> sender)
      : services_(services), sender_(std::move(sender)), memory_(services.budget) {}

  void OnRequest(const v1::Request& request);
  void OnGone(std::string_view why);

 private:
  enum class State : uint8_t { kNew, kJoining, kWorker, kReader, kEnding };

  // A call whose request may have more parts to come.
  struct Incoming {
    uint64_t id;
    Call call;
    SessionMemory::Placement placement;
    absl::Status status;
    size_t received = 0;
  };

  absl::Status Join(const v1::Request& request);
  void OnJoined(uint64_t id, absl::StatusOr<std::shared_ptr<Job>> job);
  void ManageMemory(const v1::Request& request);

  absl::Status Prepare(const v1::Request& request, Incoming& incoming);
  void Continue(const v1::Request& request);
  void Submit(Incoming incoming);
  void Deliver(uint64_t id, const SessionMemory::Placement& placement, v1::Reply reply);
  void Answer(uint64_t id, v1::Reply reply);
  void Send(uint64_t id, v1::Reply reply);
  void EndIfDone();

  const SessionServices services_;
  const SenderPtr<v1::Reply> sender_;
  SessionMemory memory_;

  State state_ = State::kNew;
  std::string job_name_;
  uint64_t join_ticket_ = 0;
  Rank rank_{-1};
  std::shared_ptr<Job> job_;

  std::optional<Incoming> incoming_;
  size_t unanswered_ = 0;
  std::optional<v1::Reply> farewell_;  // The reply to Close, which goes last.
};

void Session::OnRequest(const v1::Request& request) {
  if (incoming_) return Continue(request);
  if (request.has_join()) {
    const absl::Status status = Join(request);
    if (!status.ok()) Send(request.id(), ReplyWith(WithContext("join", status)));
  } else if (state_ != State::kWorker && state_ != State::kReader) {
    Send(request.id(), ReplyWith(absl::FailedPreconditionError(
                           "calls come after the reply to Join, and before Close")));
  } else if (request.has_allocate() || request.has_release()) {
    ManageMemory(request);
  } else if (request.call_case() == v1::Request::CALL_NOT_SET) {
    Send(request.id(), ReplyWith(absl::InvalidArgumentError(
                           "the request has no call, or one that this daemon does not know")));
  } else {
    Incoming incoming{.id = request.id(),
                      .call = {.session = reinterpret_cast<uintptr_t>(this), .rank = rank_}};
    incoming.status = Prepare(request, incoming);
    incoming_ = std::move(incoming);
    Continue(request);
  }
}

absl::Status Session::Join(const v1::Request& request) {
  if (state_ != State::kNew) return absl::FailedPreconditionError("the session has had its Join");
  const v1::Join& join = request.join();
  GRADKV_ASSIGN_OR_RETURN(job_name_, TranslateJobName(join.job()));
  GRADKV_ASSIGN_OR_RETURN(const absl::Duration timeout, TranslateTimeout(request));
  peer::Worker worker;
  if (join.has_rank()) {
    GRADKV_ASSIGN_OR_RETURN(worker, TranslateWorker(join));
  }
  if (!join.ticket().empty()) {
    const auto cut = [weak = weak_from_this()] {
      if (const auto session = weak.lock()) session->OnGone("its process ended without closing");
    };
    GRADKV_ASSIGN_OR_RETURN(auto lifeline, services_.descriptors.Claim(join.ticket(), cut));
    memory_.Share(std::move(lifeline));
  }
  if (!join.has_rank()) {
    state_ = State::kReader;
    Send(request.id(), {});
    return absl::OkStatus();
  }
  state_ = State::kJoining;
  rank_ = Rank{join.rank()};
  join_ticket_ = services_.daemon.Join(
      job_name_, std::move(worker), timeout == absl::ZeroDuration() ? kDefaultJoinTimeout : timeout,
      [self = shared_from_this(), id = request.id()](absl::StatusOr<std::shared_ptr<Job>> job) {
        self->OnJoined(id, std::move(job));
      });
  return absl::OkStatus();
}

void Session::OnJoined(uint64_t id, absl::StatusOr<std::shared_ptr<Job>> job) {
  if (job.ok()) {
    state_ = State::kWorker;
    job_ = *std::move(job);
    return Send(id, {});
  }
  Send(id, ReplyWith(WithContext(absl::StrCat(rank_, " cannot join job ", Quote(job_name_)),
                                 job.status())));
  state_ = State::kEnding;
  EndIfDone();
}

void Session::ManageMemory(const v1::Request& request) {
  if (request.has_release()) {
    return Send(request.id(), ReplyWith(memory_.Release(request.release().segment())));
  }
  const absl::StatusOr<v1::Segment> segment = memory_.Allocate(request.allocate().size());
  v1::Reply reply = ReplyWith(segment.status());
  if (segment.ok()) *reply.mutable_segment() = *segment;
  Send(request.id(), std::move(reply));
}

absl::Status Session::Prepare(const v1::Request& request, Incoming& incoming) {
  Call& call = incoming.call;
  GRADKV_RETURN_IF_ERROR(TranslateCall(request, call));
  GRADKV_ASSIGN_OR_RETURN(incoming.placement, memory_.Place(request, call));
  return absl::OkStatus();
}

void Session::Continue(const v1::Request& request) {
  Incoming& incoming = *incoming_;
  if (request.id() != incoming.id) {
    Send(incoming.id, Refusal(incoming.call, absl::InvalidArgumentError(
                                                 "another request came before its last part")));
    incoming_.reset();
    return OnRequest(request);
  }
  const std::optional<Buffer>& upload = incoming.placement.upload;
  if (upload && incoming.received + request.data().size() <= upload->size()) {
    CopyCord(request.data(), upload->data() + incoming.received);
  }
  incoming.received += request.data().size();
  if (request.more()) return;
  if (upload && incoming.received != upload->size()) {
    incoming.status = absl::InvalidArgumentError(
        absl::StrCat(incoming.call.tensor.ToString(), " has ", upload->size(),
                     " bytes, but the data has ", incoming.received));
  }
  Submit(*std::exchange(incoming_, std::nullopt));
}

void Session::Submit(Incoming incoming) {
  const uint64_t id = incoming.id;
  if (!incoming.status.ok()) return Send(id, Refusal(incoming.call, incoming.status));
  const bool closing = incoming.call.verb == Verb::kClose;
  ++unanswered_;
  Job::Answer answer = [self = shared_from_this(), id, closing,
                        placement = std::move(incoming.placement)](v1::Reply reply) {
    if (!closing) return self->Deliver(id, placement, std::move(reply));
    reply.set_id(id);
    self->farewell_ = std::move(reply);
    --self->unanswered_;
    self->EndIfDone();
  };
  if (closing) state_ = State::kEnding;
  if (job_) {
    job_->Submit(std::move(incoming.call), std::move(answer));
  } else if (closing) {
    std::move(answer)({});
  } else {
    services_.daemon.Read(job_name_, std::move(incoming.call), std::move(answer));
  }
}

// Puts the reply's bytes where the client wants them, or where they are cheapest for it to get.
void Session::Deliver(uint64_t id, const SessionMemory::Placement& placement, v1::Reply reply) {
  if (placement.result && !reply.has_error()) reply.set_data(placement.result->Lend());
  const absl::Cord data = reply.data();
  const std::shared_ptr<Session> self = shared_from_this();
  if (placement.output && !data.empty()) {
    reply.clear_data();
    return CopyInParallel(services_.loop, data, *placement.output,
                          [self, id, reply] { self->Answer(id, reply); });
  }
  if (!memory_.shared() || data.size() <= kSmallTensorBytes) return Answer(id, std::move(reply));
  // If there is no room for a segment, or for its descriptor, the bytes still go inline.
  absl::StatusOr<Segment> segment = memory_.NewSegment(data.size());
  if (!segment.ok()) return Answer(id, std::move(reply));
  const Buffer to = segment->memory;
  CopyInParallel(services_.loop, data, to,
                 [self, id, reply = std::move(reply), segment = *std::move(segment)]() mutable {
                   if (const auto given = self->memory_.HandOver(segment); given.ok()) {
                     *reply.mutable_segment() = *given;
                     reply.clear_data();
                   }
                   self->Answer(id, std::move(reply));
                 });
}

void Session::Answer(uint64_t id, v1::Reply reply) {
  Send(id, std::move(reply));
  --unanswered_;
  EndIfDone();
}

void Session::Send(uint64_t id, v1::Reply reply) {
  reply.set_id(id);
  SendInParts(*sender_, std::move(reply));
}

void Session::OnGone(std::string_view why) {
  const State state = std::exchange(state_, State::kEnding);
  incoming_.reset();
  if (state == State::kJoining) services_.daemon.CancelJoin(job_name_, join_ticket_);
  if (state == State::kWorker) job_->OnWorkerLost(rank_, why);
  EndIfDone();
}

void Session::EndIfDone() {
  if (state_ != State::kEnding || unanswered_ > 0) return;
  job_.reset();
  memory_.ReleaseAll();
  if (farewell_) sender_->Send(*std::exchange(farewell_, std::nullopt));
  sender_->Close(absl::OkStatus());
}

}  // namespace

Receiver<v1::Request> AcceptSession(const SessionServices& services, SenderPtr<v1::Reply> sender) {
  const auto session = std::make_shared<Session>(services, std::move(sender));
  // gRPC does not say which of these it was.
  std::string why = absl::StrCat("its connection ended without a close, or it was silent for ",
                                 InSeconds(services.liveness_timeout));
  return {.on_message = [session](const v1::Request& request) { session->OnRequest(request); },
          .on_end = [session, why = std::move(why)](const absl::Status&) { session->OnGone(why); }};
}

}  // namespace gradkv
