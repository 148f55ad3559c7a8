#include "server/monitoring/way_trial.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

constexpr int kRoundTrips = 4;  // The first also connects.
constexpr size_t kBallastsInFlight = 16;
constexpr size_t kLeastBallastBytes = size_t{16} << 10;
constexpr size_t kMostBallastBytes = size_t{1} << 20;

class WayTrial {
 public:
  WayTrial(uint64_t daemon, absl::Duration duration, Respond<v1::ProbeReply> respond)
      : daemon_(daemon), duration_(duration), respond_(std::move(respond)) {}

  void Begin(SenderPtr<v1::peer::Ballast> stream) {
    stream_ = std::move(stream);
    Send(0);
  }

  void OnReceipt() {
    if (!respond_ || in_flight_.empty()) return;
    const absl::Time now = SteadyNow();
    received_ += in_flight_.front();
    in_flight_.pop_front();
    if (trips_ < kRoundTrips) {
      round_trip_ = std::min(round_trip_, now - begun_);
      begun_ = warm_at_ = now;
      if (++trips_ < kRoundTrips) return Send(0);
      if (duration_ == absl::ZeroDuration()) return End(Result(0));
    } else if (now >= begun_ + duration_) {
      return End(Result(8.0 * static_cast<double>(received_ - received_when_warm_) /
                        absl::ToDoubleSeconds(now - warm_at_)));
    } else if (now < begun_ + duration_ / 4) {  // TCP's and gRPC's windows are still growing.
      warm_at_ = now;
      received_when_warm_ = received_;
    }
    // Small ones time a slow link finely, and large ones keep a fast link full.
    while (in_flight_.size() < kBallastsInFlight) {
      Send(std::clamp(received_ / 32, kLeastBallastBytes, kMostBallastBytes));
    }
  }

  void End(absl::StatusOr<v1::ProbeReply> outcome) {
    if (!respond_) return;
    std::exchange(stream_, nullptr)->Close(absl::CancelledError());
    std::exchange(respond_, nullptr)(std::move(outcome));
  }

 private:
  void Send(size_t bytes) {
    v1::peer::Ballast ballast;
    ballast.set_daemon(daemon_);
    ballast.set_data(zeros_.Subcord(0, bytes));
    in_flight_.push_back(bytes);
    stream_->Send(std::move(ballast));
  }

  v1::ProbeReply Result(double bits_per_second) const {
    v1::ProbeReply reply;
    reply.set_round_trip_seconds(absl::ToDoubleSeconds(round_trip_));
    reply.set_bits_per_second(bits_per_second);
    return reply;
  }

  const uint64_t daemon_;
  const absl::Duration duration_;
  const absl::Cord zeros_{
      std::string(duration_ == absl::ZeroDuration() ? 0 : kMostBallastBytes, 0)};
  Respond<v1::ProbeReply> respond_;
  SenderPtr<v1::peer::Ballast> stream_;

  int trips_ = 0;
  absl::Duration round_trip_ = absl::InfiniteDuration();
  absl::Time begun_ = SteadyNow();  // The round trip, and then the data.
  std::deque<size_t> in_flight_;
  size_t received_ = 0;
  absl::Time warm_at_;
  size_t received_when_warm_ = 0;
};

}  // namespace

void TryWay(EventLoop& loop, Inquirer& inquirer, const Address& address, uint64_t daemon,
            absl::Duration duration, Respond<v1::ProbeReply> respond) {
  const auto trial = std::make_shared<WayTrial>(daemon, duration, std::move(respond));
  trial->Begin(inquirer.Absorb(
      address, {.on_message = [trial](const v1::peer::Receipt&) { trial->OnReceipt(); },
                .on_end =
                    [trial](const absl::Status& status) {
                      trial->End(status.ok() ? absl::UnavailableError("it hung up") : status);
                    }}));
  loop.After(duration + kTrialPatience, [weak = std::weak_ptr(trial)] {
    if (const std::shared_ptr<WayTrial> late = weak.lock()) {
      late->End(absl::UnavailableError("no answer in " + InSeconds(kTrialPatience)));
    }
  });
}

Receiver<v1::peer::Ballast> AbsorbBallast(const v1::DaemonInfo& self,
                                          const SenderPtr<v1::peer::Receipt>& sender) {
  return {.on_message =
              [self, sender](const v1::peer::Ballast& ballast) {
                if (ballast.daemon() == self.id()) return sender->Send({});
                sender->Close(absl::NotFoundError(
                    absl::StrCat("another daemon, on ", self.host(), ", answers at that address")));
              },
          .on_end = [sender](const absl::Status&) { sender->Close(absl::OkStatus()); }};
}

}  // namespace gradkv
