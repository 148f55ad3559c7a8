#include "server/cluster/coordinator_client.h"

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
constexpr absl::Duration kSecondTry = absl::Seconds(2);

}  // namespace

void CoordinatorClient::Join(v1::DaemonInfo self, Listener listener) {
  self_ = std::move(self);
  listener_ = std::move(listener);
  Connect();
}

void CoordinatorClient::Update(v1::DaemonInfo self) {
  self_ = std::move(self);
  peer::Attendance message;
  *message.mutable_daemon() = self_;
  if (stream_) stream_->Send(std::move(message));
}

void CoordinatorClient::Leave() {
  left_ = true;
  if (stream_) stream_->Close(absl::CancelledError());
}

void CoordinatorClient::CompareAndSwap(peer::JobRecord record, absl::AnyInvocable<void() &&> done) {
  if (!stream_) return loop_.Run(std::move(done));
  peer::Attendance message;
  *message.mutable_swap() = std::move(record);
  stream_->Send(std::move(message));
  swaps_.push_back(std::move(done));
}

void CoordinatorClient::Connect() {
  if (left_) return;
  stream_ = dialer_.Attend(
      coordinator_, {.on_message = [this](peer::ClusterState state) { OnState(std::move(state)); },
                     .on_end = [this](const absl::Status& status) { OnEnd(status); }});
  Update(self_);
}

void CoordinatorClient::OnState(peer::ClusterState state) {
  if (left_) return;
  heard_ = true;
  const uint64_t swaps_seen = state.swaps_seen();
  listener_(std::move(state));
  FinishSwaps(swaps_seen);
}

void CoordinatorClient::OnEnd(const absl::Status& status) {
  stream_.reset();
  if (left_) return;
  const absl::Status loss = absl::UnavailableError(absl::StrCat(
      "cannot reach the coordinator at ", coordinator_.ToString(), ": ", status.message()));
  // A daemon that was frozen finds its stream ended too, so the news waits for a second try.
  const bool second_try = std::exchange(heard_, false);
  if (!second_try) listener_(loss);
  FinishSwaps(UINT64_MAX);
  swaps_finished_ = 0;
  if (!second_try) return loop_.After(kRetryDelay, [this] { Connect(); });
  Connect();
  loop_.After(kSecondTry, [this, loss] {
    if (!left_ && !heard_) listener_(loss);
  });
}

void CoordinatorClient::FinishSwaps(uint64_t count) {
  for (; swaps_finished_ < count && !swaps_.empty(); ++swaps_finished_) {
    loop_.Run(std::move(swaps_.front()));
    swaps_.pop_front();
  }
}

}  // namespace gradkv
