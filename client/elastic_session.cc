#include "client/elastic_session.h"

#include <optional>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

// Abseil's generators repeat themselves in processes that were forked from one.
uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// Null for any other call.
v1::Push* PushIn(v1::Request& request) {
  if (request.has_push()) return request.mutable_push();
  if (request.has_push_pull()) return request.mutable_push_pull();
  return request.has_push_rows() ? request.mutable_push_rows() : nullptr;
}

bool IsPartOfStep(const v1::Request& request) {
  return request.has_push() || request.has_push_rows() || request.has_all_reduce() ||
         request.has_barrier() || request.has_commit();
}

// What a call gets whose step has failed. For Commit it says "not committed".
absl::StatusOr<Answer> EmptyAnswer(const v1::Request& request) {
  Answer answer{.detached = true};
  if (request.has_all_reduce()) {
    GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(request.tensor()));
    *answer.reply.add_tensors() = request.tensor();
    answer.reply.set_data(absl::Cord(std::string(spec.bytes(), '\0')));
  }
  return answer;
}

}  // namespace

struct ElasticSession::Errand {
  void CopyInput() {
    const std::string_view bytes(reinterpret_cast<const char*>(notes.input.data()),
                                 notes.input.size());
    if (!input) input = absl::Cord(bytes);
  }

  // Makes the request independent of its lender.
  void Detach() {
    if (request.has_input()) {
      CopyInput();
      request.set_data(*input);
    }
    request.clear_input();
    request.clear_output();
    request.clear_after_event();
    notes.lender = nullptr;
    detached = true;
  }

  v1::Request request;
  std::string what;
  CallNotes notes;
  OnAnswer on_answer;

  uint64_t number = 0;
  std::shared_ptr<Connection> only_on;  // If set, it has no meaning on another.
  std::optional<absl::Cord> input;
  bool detached = false;
};

ElasticSession::ElasticSession(Settings settings, std::shared_ptr<Connection> connection)
    : settings_(std::move(settings)),
      connection_(std::move(connection)),
      retry_ids_(RandomSeed()),
      keeper_([this] { ServeHeld(); }) {}

std::shared_ptr<Connection> ElasticSession::connection() const {
  const absl::MutexLock lock(mutex_);
  return connection_;
}

absl::Status ElasticSession::CheckOpen(std::string_view what) const {
  const absl::MutexLock lock(mutex_);
  return WithContext(what, failure_.ok() && closed_ ? ClosedError() : failure_);
}

void ElasticSession::Send(v1::Request request, std::string what, CallNotes notes,
                          OnAnswer on_answer) {
  auto errand = std::make_shared<Errand>(
      Errand{std::move(request), std::move(what), std::move(notes), std::move(on_answer)});
  // A result may overwrite this input, and the connection be dropped before the reply.
  if (errand->notes.asynchronous && errand->request.has_input()) errand->CopyInput();

  absl::ReleasableMutexLock lock(mutex_);
  if (closed_) {
    lock.Release();
    std::move(errand->on_answer)(CheckOpen(errand->what));
    return;
  }
  Admit(*errand);
  const bool overtakes = serving_held_ || !held_.empty();
  const std::shared_ptr<Connection> connection = connection_;
  lock.Release();
  if (overtakes) return Hold(errand);
  Dispatch(errand, connection);
}

void ElasticSession::Admit(Errand& errand) {
  errand.number = ++admitted_;
  v1::Request& request = errand.request;
  if (errand.notes.asynchronous) {
    v1::Push* push = PushIn(request);
    while (push != nullptr && push->retry_id() == 0) push->set_retry_id(retry_ids_());
  } else if ((in_step_ && IsPartOfStep(request)) || request.has_supply_state()) {
    errand.only_on = dealer_;
  }
  if (request.has_commit()) in_step_ = false;
}

void ElasticSession::Dispatch(const ErrandPtr& errand,
                              const std::shared_ptr<Connection>& connection) {
  if (errand->only_on != nullptr && errand->only_on != connection) {
    return Finish(errand, EmptyAnswer(errand->request));
  }
  if (errand->notes.lender != nullptr && errand->notes.lender != connection) errand->Detach();
  connection->Send(errand->request, errand->what,
                   [this, errand, connection](absl::StatusOr<Answer> answer) {
                     if (!answer.ok() && connection->dropped()) return Hold(errand);
                     if (answer.ok()) {
                       answer->detached = errand->detached;
                       Remember(*errand, answer->reply, connection);
                     }
                     Finish(errand, std::move(answer));
                   });
}

void ElasticSession::Hold(const ErrandPtr& errand) {
  // Its step has failed already, and a worker on its way out should not wait for a daemon.
  if (errand->request.commit().abandon() && errand->only_on != nullptr &&
      errand->only_on->dropped()) {
    return Finish(errand, EmptyAnswer(errand->request));
  }
  const absl::MutexLock lock(mutex_);
  held_[errand->number] = errand;
}

void ElasticSession::Finish(const ErrandPtr& errand, absl::StatusOr<Answer> answer) {
  std::exchange(errand->on_answer, nullptr)(std::move(answer));
  const absl::MutexLock lock(mutex_);
  ++finished_;
}

void ElasticSession::Remember(const Errand& errand, const v1::Reply& reply,
                              const std::shared_ptr<Connection>& connection) {
  const v1::Request& request = errand.request;
  const absl::MutexLock lock(mutex_);
  if (request.has_next_step()) {
    dealer_ = connection;
    in_step_ = !reply.step().over() && !reply.step().state_wanted();
  } else if (reply.outcome().committed()) {
    std::erase_if(standing_, [&](const auto& call) {
      return call.first < errand.number && call.second.has_set_optimizer();
    });
  } else if (request.has_leave() || (request.has_set_optimizer() && !errand.notes.asynchronous)) {
    standing_[errand.number] = request;
  }
}

void ElasticSession::ServeHeld() {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !held_.empty() || (closed_ && finished_ == admitted_);
  };
  const absl::MutexLock lock(mutex_);
  while (true) {
    serving_held_ = false;
    mutex_.Await(absl::Condition(&has_work));
    if (held_.empty()) return;
    serving_held_ = true;
    if (failure_.ok() && connection_->dropped()) Rejoin();

    const ErrandPtr errand = held_.extract(held_.begin()).mapped();
    const std::shared_ptr<Connection> connection = connection_;
    const absl::Status failure = WithContext(errand->what, failure_);
    mutex_.unlock();
    if (failure.ok()) {
      Dispatch(errand, connection);
    } else {
      Finish(errand, failure);
    }
    mutex_.lock();
  }
}

void ElasticSession::Rejoin() {
  const std::shared_ptr<Connection> old = connection_;
  mutex_.unlock();
  old->Cut();  // After this, all the calls that were on it are held.
  const absl::StatusOr<std::shared_ptr<Connection>> joined =
      Connection::Open(settings_, old->incarnation());
  mutex_.lock();
  if (!joined.ok()) {
    failure_ = WithContext(absl::StrCat(old->Refusal().message(), ", and could not join again"),
                           joined.status());
    return;
  }
  connection_ = *joined;
  for (const auto& [number, request] : standing_) {
    connection_->Send(request, "", [](const absl::StatusOr<Answer>&) {});
  }
}

absl::Status ElasticSession::Close(bool unfinished) {
  absl::call_once(close_once_, [&] {
    {
      const absl::MutexLock lock(mutex_);
      closed_ = true;
    }
    keeper_.join();
    const std::shared_ptr<Connection> last = connection();
    if (unfinished) last->Cut();
    const absl::Status status = last->Close();
    // With every call answered, a worker that is cut off now has lost nothing.
    const absl::MutexLock lock(mutex_);
    close_status_ = last->dropped() ? WithContext("close", failure_) : status;
  });
  return close_status_;
}

}  // namespace gradkv::client
