#include "client/connection.h"

#include <algorithm>
#include <cstddef>
#include <future>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/arguments.h"
#include "proto/convert.h"
#include "proto/framed_socket.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr size_t kPartBytes = size_t{1} << 20;
constexpr absl::Duration kJoinPause = absl::Milliseconds(20);

std::string WhoJoins(const Settings& settings) {
  if (settings.elastic) return "this worker";
  return settings.rank ? absl::StrCat("rank ", *settings.rank) : "this reader";
}

v1::Request JoinRequest(const Settings& settings, absl::Time deadline) {
  // Whole milliseconds, because the daemon repeats the figure in its error.
  constexpr absl::Duration kUnit = absl::Milliseconds(1);
  v1::Request request = NewRequest(std::max(absl::Ceil(deadline - absl::Now(), kUnit), kUnit));
  v1::Join& join = *request.mutable_join();
  join.set_job(settings.job);
  if (settings.rank) join.set_rank(*settings.rank);
  join.set_world_size(settings.world_size);
  if (settings.local_rank) join.set_local_rank(*settings.local_rank);
  join.set_keep(settings.keep);
  if (settings.elastic) {
    v1::Elastic& elastic = *join.mutable_elastic();
    elastic.set_min_workers(settings.min_workers);
    elastic.set_checkpoint(settings.checkpoint);
    elastic.set_every(settings.every);
  }
  return request;
}

// What a daemon ends a session with that it does not let begin. Trying again would not help.
bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsFailedPrecondition(status) || absl::IsResourceExhausted(status);
}

void AppendPart(v1::Reply& whole, v1::Reply part) {
  absl::Cord data = whole.data();
  whole.clear_data();  // Leaves `data` the only owner, so that it grows in place.
  data.Append(part.data());
  whole.set_data(data);
  for (v1::KeyInfo& key : *part.mutable_keys()) *whole.add_keys() = std::move(key);
  whole.set_more(part.more());
}

}  // namespace

v1::Request NewRequest(std::optional<absl::Duration> timeout) {
  v1::Request request;
  if (timeout) request.set_timeout_seconds(absl::ToDoubleSeconds(*timeout));
  return request;
}

absl::Status ClosedError() { return absl::FailedPreconditionError("the client is closed"); }

absl::StatusOr<Answer> AwaitAnswer(absl::FunctionRef<void(Connection::OnAnswer)> send) {
  std::promise<absl::StatusOr<Answer>> promise;
  auto future = promise.get_future();
  send([promise = std::move(promise)](absl::StatusOr<Answer> answer) mutable {
    promise.set_value(std::move(answer));
  });
  return future.get();
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const Settings& settings,
                                                             uint64_t rejoins) {
  const absl::Time deadline = absl::Now() + settings.timeout;
  while (true) {
    bool passing = false;
    auto joined = TryToJoin(settings, rejoins, deadline, passing);
    if (joined.ok() || !passing || !settings.elastic || absl::Now() + kJoinPause >= deadline) {
      return joined;
    }
    absl::SleepFor(kJoinPause);
  }
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::TryToJoin(const Settings& settings,
                                                                  uint64_t rejoins,
                                                                  absl::Time deadline,
                                                                  bool& passing) {
  absl::StatusOr<Greeting> greeting = AwaitDaemon(settings, deadline);
  passing = greeting.ok() || absl::IsCancelled(greeting.status());
  GRADKV_RETURN_IF_ERROR(greeting.status());
  v1::Request join = JoinRequest(settings, deadline);
  join.mutable_join()->set_rejoins(rejoins);
  std::unique_ptr<DescriptorSocket> descriptors;
  if (settings.address.is_unix()) {
    GRADKV_ASSIGN_OR_RETURN(descriptors,
                            DescriptorSocket::Connect(settings.address.path, greeting->liveness));
    join.mutable_join()->set_ticket(descriptors->ticket());
    join.mutable_join()->set_direct(true);
  }
  std::shared_ptr<Connection> connection(
      new Connection(settings, *std::move(greeting), std::move(descriptors)));
  const absl::StatusOr<Answer> joined =
      connection->Call(std::move(join), Describe("join", settings.job));
  if (!joined.ok()) {
    connection->Cut();
    passing = connection->dropped();
    return joined.status();
  }
  connection->incarnation_ = joined->reply.incarnation();
  return connection;
}

Connection::Connection(const Settings& settings, Greeting greeting,
                       std::unique_ptr<DescriptorSocket> descriptors)
    : loss_(absl::StrCat(WhoJoins(settings), " lost its daemon at ", settings.address.ToString())),
      elastic_(settings.elastic),
      has_shared_memory_(descriptors != nullptr),
      descriptors_(std::move(descriptors)),
      stream_(settings, std::move(greeting),
              {.on_reply = [this](v1::Reply frame) { OnReply(std::move(frame)); },
               .expects_reply =
                   [this] {
                     const absl::MutexLock lock(mutex_);
                     return !pending_.empty();
                   },
               .on_end = [this](const absl::Status& cause) { OnEnd(cause); }}) {}

void Connection::Send(v1::Request request, std::string what, OnAnswer on_answer) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!refusal_.ok()) {
    const absl::Status refusal = WithContext(what, refusal_);
    lock.Release();
    std::move(on_answer)(refusal);
    return;
  }
  if (request.has_close()) refusal_ = ClosedError();
  request.set_id(++last_id_);
  pending_.emplace(last_id_, Pending{std::move(what), std::move(on_answer), request.call_case()});
  QueueFrames(std::move(request));
  lock.Release();
  stream_.Flush();
}

void Connection::QueueFrames(v1::Request request) {
  const absl::Cord data = request.data();
  const uint64_t id = request.id();
  size_t offset = 0;
  for (; data.size() - offset > kPartBytes; offset += kPartBytes) {
    request.set_data(data.Subcord(offset, kPartBytes));
    request.set_more(true);
    stream_.Queue(std::exchange(request, {}));
    request.set_id(id);
  }
  request.set_data(data.Subcord(offset, kPartBytes));
  stream_.Queue(std::move(request));
}

absl::StatusOr<Answer> Connection::Call(v1::Request request, std::string what) {
  return AwaitAnswer(
      [&](OnAnswer on_answer) { Send(std::move(request), std::move(what), std::move(on_answer)); });
}

absl::Status Connection::Refusal() const {
  const absl::MutexLock lock(mutex_);
  return refusal_;
}

absl::Status Connection::Close() {
  absl::call_once(close_once_, [this] {
    v1::Request request;
    request.mutable_close();
    close_status_ = Call(std::move(request), "close").status();
    Shut();
  });
  return close_status_;
}

void Connection::Cut() { absl::call_once(close_once_, &Connection::Shut, this); }

void Connection::Shut() {
  stream_.Stop();
  descriptors_.reset();
}

void Connection::OnReply(v1::Reply frame) {
  heard_ = true;
  if (incomplete_) {
    AppendPart(*incomplete_, std::move(frame));
  } else {
    incomplete_ = std::move(frame);
  }
  if (incomplete_->more()) return;
  Answer answer{.reply = std::move(*incomplete_)};
  incomplete_.reset();
  if (answer.reply.dismissed()) return OnEnd(FromProto(answer.reply.error()));
  const v1::Segment& segment = answer.reply.segment();
  if (answer.reply.has_segment() && segment.ipc_handle().empty() && has_shared_memory_) {
    answer.segment = descriptors_->Map(segment.id(), segment.size());
  }

  absl::ReleasableMutexLock lock(mutex_);
  auto call = pending_.extract(answer.reply.id());
  lock.Release();
  if (call.empty()) return;
  const absl::Status error = answer.reply.direct() ? GoDirect() : FromProto(answer.reply.error());
  const v1::Request::CallCase kind = call.mapped().kind;
  answered_last_ |= kind == v1::Request::kClose || (kind == v1::Request::kJoin && !error.ok());
  if (!error.ok()) {
    std::move(call.mapped().on_answer)(error);
  } else {
    std::move(call.mapped().on_answer)(std::move(answer));
  }
}

absl::Status Connection::GoDirect() {
  if (!has_shared_memory_) return absl::InternalError("the daemon sent a socket over TCP");
  GRADKV_ASSIGN_OR_RETURN(const int socket, descriptors_->Receive(FramedSocket::kPacketId));
  return stream_.Divert(socket);
}

void Connection::OnEnd(const absl::Status& cause) {
  const bool refused = !heard_ && IsRefusal(cause);
  const absl::Status lost =
      refused ? cause : absl::UnavailableError(absl::StrCat(loss_, " (", cause.message(), ")"));
  absl::ReleasableMutexLock lock(mutex_);
  dropped_ = elastic_ && !answered_last_ && !refused;
  refusal_.Update(lost);
  absl::btree_map<uint64_t, Pending> calls = std::exchange(pending_, {});
  lock.Release();
  for (auto& [id, call] : calls) std::move(call.on_answer)(WithContext(call.what, lost));
}

}  // namespace gradkv::client
