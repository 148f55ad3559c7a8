#include "server/monitoring/reporter.h"

#include <cstddef>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/convert.h"
#include "server/monitoring/way_trial.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr int kMostKeysListed = 1'000'000;
constexpr double kLongestProbeSeconds = 10;
constexpr absl::Duration kSurveyTime = absl::Seconds(1);
constexpr absl::Duration kSurveyPoll = absl::Milliseconds(5);
constexpr absl::Duration kOthersTime = absl::Seconds(3);

// Responds when the last of those that fill in the reply lets go of it.
struct Gathering {
  explicit Gathering(Respond<v1::StatusReply> respond) : respond(std::move(respond)) {}
  Gathering(const Gathering&) = delete;
  Gathering& operator=(const Gathering&) = delete;
  ~Gathering() { std::move(respond)(std::move(reply)); }

  Respond<v1::StatusReply> respond;
  v1::StatusReply reply;
};

// `other` has only `self` so far.
void FillIn(v1::StatusReply& other, absl::StatusOr<v1::StatusReply> answer) {
  if (answer.ok() && answer->self().id() != other.self().id()) {
    answer = absl::NotFoundError(absl::StrCat("another daemon, on ", answer->self().host(),
                                              ", answers at ", other.self().address()));
  }
  if (answer.ok()) {
    other = *std::move(answer);
    other.clear_daemons();
  } else {
    *other.mutable_error() = ToProto(answer.status());
  }
}

// The caller has been let in here, so a refusal on the way is not about its own credentials.
Respond<v1::ProbeReply> OnWay(std::string way, Respond<v1::ProbeReply> respond) {
  return [way = std::move(way),
          respond = std::move(respond)](absl::StatusOr<v1::ProbeReply> reply) mutable {
    if (reply.ok()) return std::move(respond)(std::move(reply));
    const absl::Status& status = reply.status();
    const bool as_it_is = absl::IsNotFound(status) || absl::IsUnimplemented(status);
    std::move(respond)(
        WithContext(way, as_it_is ? status : absl::UnavailableError(status.message())));
  };
}

}  // namespace

v1::StatusReply Reporter::Describe(const v1::StatusRequest& request) const {
  v1::StatusReply reply = daemon_.Describe(request);
  complete_(reply);
  return reply;
}

void Reporter::GetStatus(const v1::StatusRequest& request, Respond<v1::StatusReply> respond) {
  if (request.most_keys() < 0 || request.most_keys() > kMostKeysListed) {
    return std::move(respond)(
        absl::InvalidArgumentError(absl::StrCat("most_keys must be from 0 to ", kMostKeysListed)));
  }
  const auto gathering = std::make_shared<Gathering>(std::move(respond));
  if (request.cluster()) {
    v1::StatusRequest passed = request;
    passed.clear_cluster();
    for (const v1::DaemonInfo& daemon : daemon_.cluster()) {
      if (daemon.id() == daemon_.self().id()) continue;
      v1::StatusReply& other = *gathering->reply.add_others();
      *other.mutable_self() = daemon;
      if (const absl::StatusOr<Address> address = AddressOf(daemon); address.ok()) {
        inquirer_.GetStatus(*address, passed, kOthersTime,
                            [gathering, &other](absl::StatusOr<v1::StatusReply> answer) {
                              FillIn(other, std::move(answer));
                            });
      } else {
        FillIn(other, address.status());
      }
    }
  }
  const auto describe = [this, gathering, request] {
    gathering->reply.MergeFrom(Describe(request));
  };
  request.waits() ? AfterSurvey(describe) : describe();
}

void Reporter::AfterSurvey(EventLoop::Event then) {
  after_survey_.push_back(std::move(then));
  if (after_survey_.size() > 1) return;
  daemon_.BeginSurvey();
  AwaitSurvey(SteadyNow() + kSurveyTime);
}

void Reporter::AwaitSurvey(absl::Time deadline) {
  if (!stopped_ && !daemon_.surveyed() && SteadyNow() < deadline) {
    return loop_.After(kSurveyPoll, [this, deadline] { AwaitSurvey(deadline); });
  }
  for (EventLoop::Event& then : std::exchange(after_survey_, {})) std::move(then)();
}

absl::StatusOr<v1::DaemonInfo> Reporter::Find(uint64_t id) const {
  if (id == 0 || id == daemon_.self().id()) return daemon_.self();
  for (const v1::DaemonInfo& daemon : daemon_.cluster()) {
    if (daemon.id() == id) return daemon;
  }
  return absl::NotFoundError(
      absl::StrFormat("the daemon on %s knows of no daemon %d", daemon_.self().host(), id));
}

absl::StatusOr<Address> Reporter::AddressOf(const v1::DaemonInfo& daemon) const {
  if (stopped_) return absl::UnavailableError("the daemon that was called is stopping");
  absl::StatusOr<Address> address = Address::Parse(daemon.address());
  if (address.ok() && !address->is_unix()) return address;
  return absl::UnavailableError(
      absl::StrCat("the daemon on ", daemon.host(), " has no TCP address"));
}

void Reporter::Probe(const v1::ProbeRequest& request, Respond<v1::ProbeReply> respond) {
  const absl::Status status = BeginProbe(request, respond);
  if (!status.ok()) std::move(respond)(status);
}

// Takes `respond`, unless it fails.
absl::Status Reporter::BeginProbe(const v1::ProbeRequest& request,
                                  Respond<v1::ProbeReply>& respond) {
  if (!(request.seconds() >= 0 && request.seconds() <= kLongestProbeSeconds)) {
    return absl::InvalidArgumentError(
        absl::StrCat("seconds must be from 0 to ", kLongestProbeSeconds));
  }
  GRADKV_ASSIGN_OR_RETURN(const v1::DaemonInfo source, Find(request.source()));
  GRADKV_ASSIGN_OR_RETURN(const v1::DaemonInfo target, Find(request.target()));
  const bool from_here = source.id() == daemon_.self().id();
  const v1::DaemonInfo& next = from_here ? target : source;
  GRADKV_ASSIGN_OR_RETURN(const Address address, AddressOf(next));
  Respond<v1::ProbeReply> report = OnWay(
      absl::StrCat("from ", daemon_.self().host(), " to ", next.host(), " at ", next.address()),
      std::move(respond));
  const absl::Duration duration = absl::Seconds(request.seconds());
  if (from_here) {
    TryWay(loop_, inquirer_, address, target.id(), duration, std::move(report));
  } else {
    // Whoever answers at a wrong address would pass on a request that named the source, for ever.
    v1::ProbeRequest passed = request;
    passed.clear_source();
    passed.set_target(target.id());
    inquirer_.Probe(address, passed, duration + kTrialPatience + kOthersTime, std::move(report));
  }
  return absl::OkStatus();
}

void Reporter::Stop() {
  stopped_ = true;
  inquirer_.HangUp();
}

}  // namespace gradkv
