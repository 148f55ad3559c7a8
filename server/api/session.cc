#include "server/api/session.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/api/allowance.h"
#include "server/api/delivery.h"
#include "server/api/direct_stream.h"
#include "server/api/event_gate.h"
#include "server/api/on_loop.h"
#include "server/api/replies.h"
#include "server/api/session_memory.h"
#include "server/api/translate.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr absl::Duration kDefaultJoinTimeout = absl::Seconds(60);
constexpr size_t kUuidBytes = 16;

void Put(v1::Segment segment, v1::Reply& reply) { *reply.mutable_segment() = std::move(segment); }
void Put(v1::SharedEvent event, v1::Reply& reply) { *reply.mutable_event() = std::move(event); }

CallRecord Completed(CallRecord record, const v1::Reply& reply) {
  record.ended = SteadyNow();
  record.bytes = std::max({record.bytes, reply.data().size(), size_t{reply.segment().size()}});
  record.round = reply.round();
  record.code = static_cast<absl::StatusCode>(reply.error().code());
  if (reply.has_step() && !reply.step().over() && !reply.step().state_wanted()) {
    record.step = reply.step().number();
  }
  return record;
}

class Session : public std::enable_shared_from_this<Session> {
 public:
  // `ended` runs once, when the client has closed or gone.
  Session(const SessionServices& services, uint64_t serial, const Allowance& allowance,
          SenderPtr<v1::Reply> sender, std::function<void()> ended)
      : services_(services),
        serial_(serial),
        ended_(std::move(ended)),
        sender_(std::move(sender)),
        memory_(services.budget),
        allowance_(allowance) {}

  void OnRequest(const v1::Request& request);
  void OnGone(std::string_view why, bool process_ended);

 private:
  enum class State : uint8_t { kNew, kJoining, kWorker, kReader, kEnding };

  // A call whose request may have more parts to come.
  struct Incoming {
    uint64_t id;
    Call call;
    SessionMemory::Placement placement;
    std::shared_ptr<const ExportedEvent> event;
    absl::Status status;
    size_t received = 0;
    Reservation share;  // From the Allowance.
  };

  // What is left to do for a call when it is answered.
  struct Pending {
    uint64_t id;
    size_t held_bytes = 0;
    std::shared_ptr<Reservation> share;
    std::shared_ptr<CallRecord> record;
  };

  absl::Status Join(const v1::Request& request);
  void Welcome(uint64_t id, bool direct, v1::Reply reply);
  void ManageMemory(const v1::Request& request);
  absl::Status Export(const v1::Request& request);

  absl::Status Prepare(const v1::Request& request, Incoming& incoming);
  void Continue(const v1::Request& request);
  void Admit(Incoming incoming);
  Pending Begin(Incoming& incoming);
  void Submit(Incoming incoming, const Pending& pending);
  void Answer(const Pending& pending, v1::Reply reply);
  void Send(uint64_t id, v1::Reply reply);
  void EndIfDone();

  const SessionServices& services_;
  const uint64_t serial_;
  std::function<void()> ended_;
  SenderPtr<v1::Reply> sender_;
  SessionMemory memory_;
  Allowance allowance_;
  // It asks only while a call waits, which keeps this session and its job.
  const std::shared_ptr<EventGate> gate_ =
      std::make_shared<EventGate>(services_.loop, [this] { return seat_->failure(); });

  State state_ = State::kNew;
  std::string job_name_;
  std::string caller_;  // As in CallRecord.
  Rank rank_{-1};       // An elastic job gives its workers' calls their ranks.
  std::shared_ptr<Seat> seat_;

  std::optional<Incoming> incoming_;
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
  } else if (request.has_create_event() || !request.allocate().gpu().empty()) {
    const absl::Status status = Export(request);
    if (!status.ok()) Send(request.id(), ReplyWith(status));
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
  std::optional<v1::Elastic> elastic;
  if (join.has_elastic()) {
    GRADKV_ASSIGN_OR_RETURN(elastic, TranslateElastic(join));
  }
  const bool is_worker = join.has_rank() || elastic;
  peer::Worker worker;
  if (is_worker) {
    if (allowance_.access() == Access::kRead) return OnlyReads();
    GRADKV_ASSIGN_OR_RETURN(worker, TranslateWorker(join));
    GRADKV_RETURN_IF_ERROR(services_.daemon.CheckRoomFor(job_name_));
  }
  caller_ = is_worker && !elastic ? absl::StrCat(Rank{worker.rank()})
                                  : absl::StrCat(elastic ? "worker " : "reader ", serial_);
  if (!join.ticket().empty()) {
    const auto cut = [weak = weak_from_this()] {
      if (const auto session = weak.lock()) {
        session->OnGone("its process ended without closing", /*process_ended=*/true);
      }
    };
    GRADKV_ASSIGN_OR_RETURN(auto lifeline, services_.descriptors.Claim(join.ticket(), cut));
    memory_.Share(std::move(lifeline));
  }
  if (!is_worker) {
    state_ = State::kReader;
    Welcome(request.id(), join.direct(), {});
    return absl::OkStatus();
  }
  state_ = State::kJoining;
  rank_ = Rank{worker.rank()};
  const absl::Duration patience = timeout == absl::ZeroDuration() ? kDefaultJoinTimeout : timeout;
  auto joined = [self = shared_from_this(), id = request.id(),
                 direct = join.direct()](v1::Reply reply) {
    self->state_ = reply.has_error() ? State::kEnding : State::kWorker;
    self->Welcome(id, direct, std::move(reply));
    self->EndIfDone();
  };
  seat_ = elastic ? services_.daemon.JoinElastic(job_name_,
                                                 {.worker = worker,
                                                  .elastic = *elastic,
                                                  .rejoins = join.rejoins(),
                                                  .timeout = patience},
                                                 joined)
                  : services_.daemon.Join(job_name_, worker, patience, joined);
  return absl::OkStatus();
}

// If the socket cannot be made, the calls stay on gRPC.
void Session::Welcome(uint64_t id, bool direct, v1::Reply reply) {
  if (!direct || !memory_.shared() || reply.has_error()) return Send(id, std::move(reply));
  const std::shared_ptr<Session> self = shared_from_this();
  const absl::StatusOr<SenderPtr<v1::Reply>> stream = OpenDirectStream(
      services_.loop, services_.poller, memory_.lifeline(), services_.liveness_timeout,
      services_.budget.limit(), sender_,
      {.on_message = [self](const v1::Request& request) { self->OnRequest(request); },
       .on_end =
           [self](const absl::Status& cause) {
             self->OnGone(cause.message(), /*process_ended=*/false);
           }});
  reply.set_direct(stream.ok());
  Send(id, std::move(reply));
  if (stream.ok()) sender_ = *stream;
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

absl::Status Session::Export(const v1::Request& request) {
  if (!seat_ || !memory_.shared()) {
    return absl::FailedPreconditionError("device memory needs a Join with a rank and a ticket");
  }
  const bool event = request.has_create_event();
  const std::string& gpu = event ? request.create_event().gpu() : request.allocate().gpu();
  if (gpu.size() != kUuidBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a GPU's UUID has ", kUuidBytes, " bytes, but this one has ", gpu.size()));
  }
  if (!event && request.allocate().size() == 0) return absl::InvalidArgumentError("the size is 0");
  const auto adopt = [self = shared_from_this(), id = request.id()](const auto& exported) {
    v1::Reply reply = ReplyWith(exported.status());
    if (exported.ok()) Put(self->memory_.Adopt(*exported), reply);
    self->Answer({id}, std::move(reply));
  };
  allowance_.OnBegun(0);
  if (event) {
    using Exported = absl::StatusOr<std::shared_ptr<const ExportedEvent>>;
    services_.back_end.ExportEvent(gpu, OnLoop<Exported>(services_.loop, adopt));
  } else {
    services_.back_end.ExportMemory(gpu, request.allocate().size(),
                                    OnLoop<absl::StatusOr<ExportedBuffer>>(services_.loop, adopt));
  }
  return absl::OkStatus();
}

absl::Status Session::Prepare(const v1::Request& request, Incoming& incoming) {
  Call& call = incoming.call;
  GRADKV_RETURN_IF_ERROR(TranslateCall(request, call));
  GRADKV_ASSIGN_OR_RETURN(incoming.share, allowance_.Admit(call));
  GRADKV_ASSIGN_OR_RETURN(incoming.event, memory_.FindEvent(request.after_event()));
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
        absl::StrCat(incoming.call.tensor.ToString(),
                     upload->size() > incoming.call.tensor.bytes() ? " with its ids" : "", " has ",
                     upload->size(), " bytes, but the data has ", incoming.received));
  }
  Admit(*std::exchange(incoming_, std::nullopt));
}

void Session::Admit(Incoming incoming) {
  const Pending pending = Begin(incoming);
  if (!incoming.status.ok()) return Answer(pending, Refusal(incoming.call, incoming.status));
  if (incoming.call.verb == Verb::kClose) state_ = State::kEnding;
  std::shared_ptr<const ExportedEvent> event = std::move(incoming.event);
  const absl::Duration timeout = incoming.call.timeout == absl::ZeroDuration()
                                     ? services_.progress_timeout
                                     : incoming.call.timeout;
  gate_->Enter(
      std::move(event), timeout,
      [self = shared_from_this(), pending,
       incoming = std::move(incoming)](const absl::Status& status) mutable {
        if (status.ok()) return self->Submit(std::move(incoming), pending);
        const Call& call = incoming.call;
        // If the job went on, this worker's next call would be taken for this round's.
        if (call.verb != Verb::kPull && call.verb != Verb::kInit && !absl::IsCancelled(status)) {
          std::shared_ptr(self->seat_)
              ->OnMissed(WithContext(absl::StrCat(call.Describe(), " by ", call.rank), status));
        }
        self->Answer(pending, Refusal(call, status));
      });
}

Session::Pending Session::Begin(Incoming& incoming) {
  const Call& call = incoming.call;
  Pending pending{incoming.id, KeptOfRequest(call)};
  if (incoming.share) pending.share = std::make_shared<Reservation>(std::move(incoming.share));
  if (!call.reservation) {
    const auto& [upload, output, result] = incoming.placement;
    pending.held_bytes += upload ? upload->size() : result ? result->size() : 0;
  }
  allowance_.OnBegun(pending.held_bytes);
  if (services_.record) {
    pending.record = std::make_shared<CallRecord>(serial_, job_name_, caller_, Name(call.verb),
                                                  call.name, call.tensor.bytes(), SteadyNow());
  }
  return pending;
}

void Session::Submit(Incoming incoming, const Pending& pending) {
  const bool closing = incoming.call.verb == Verb::kClose;
  gradkv::Answer answer = [self = shared_from_this(), pending, closing,
                           placement = std::move(incoming.placement)](v1::Reply reply) {
    if (!closing) {
      return Deliver(self->services_.loop, self->services_.back_end, self->memory_, placement,
                     std::move(reply),
                     [self, pending](v1::Reply sent) { self->Answer(pending, std::move(sent)); });
    }
    reply.set_id(pending.id);
    self->farewell_ = std::move(reply);
    self->allowance_.OnAnswered(pending.held_bytes);
    self->EndIfDone();
  };
  if (const std::shared_ptr<Seat> seat = seat_) {
    seat->Submit(std::move(incoming.call), std::move(answer));
  } else if (closing) {
    std::move(answer)({});
  } else {
    services_.daemon.Read(job_name_, std::move(incoming.call), std::move(answer));
  }
}

void Session::Answer(const Pending& pending, v1::Reply reply) {
  if (pending.record) services_.record(Completed(std::move(*pending.record), reply));
  Send(pending.id, std::move(reply));
  allowance_.OnAnswered(pending.held_bytes);
  EndIfDone();
}

void Session::Send(uint64_t id, v1::Reply reply) {
  reply.set_id(id);
  SendInParts(*sender_, std::move(reply));
}

void Session::OnGone(std::string_view why, bool process_ended) {
  const State state = std::exchange(state_, State::kEnding);
  incoming_.reset();
  if (ended_) std::exchange(ended_, nullptr)();  // A reader's calls may wait for hours yet.
  // A Close that is still behind an event outlasts the stream, but not the process.
  if (state == State::kJoining || state == State::kWorker || (process_ended && !gate_->empty())) {
    std::shared_ptr(seat_)->OnLost(why);
    gate_->Cancel();
  }
  EndIfDone();
}

void Session::EndIfDone() {
  if (state_ != State::kEnding || allowance_.unanswered() > 0) return;
  if (ended_) std::exchange(ended_, nullptr)();
  seat_.reset();
  memory_.End();
  if (farewell_) sender_->Send(*std::exchange(farewell_, std::nullopt));
  sender_->Close(absl::OkStatus());
}

}  // namespace

Sessions::Sessions(SessionServices services)
    : services_(std::move(services)),
      read_only_(services_.budget.limit() / 4, services_.daemon.self().host()) {}

Receiver<v1::Request> Sessions::Accept(Access access, SenderPtr<v1::Reply> sender) {
  if (count_ >= services_.most_sessions) {
    sender->Close(absl::ResourceExhaustedError(
        absl::StrCat("the daemon on ", services_.daemon.self().host(), " has ", count_,
                     " clients, and allows no more; close some, or raise its --max-connections")));
    return {};
  }
  ++count_;
  const Allowance allowance(access, services_.most_tensor_bytes, services_.budget.limit(),
                            read_only_);
  const auto session = std::make_shared<Session>(services_, ++last_serial_, allowance,
                                                 std::move(sender), [this] { --count_; });
  // gRPC does not say which of these it was.
  std::string why = absl::StrCat("its connection ended without a close, or it was silent for ",
                                 InSeconds(services_.liveness_timeout));
  return {.on_message = [session](const v1::Request& request) { session->OnRequest(request); },
          .on_end = [session, why = std::move(why)](
                        const absl::Status&) { session->OnGone(why, /*process_ended=*/false); }};
}

}  // namespace gradkv
