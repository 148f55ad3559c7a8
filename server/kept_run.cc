#include "server/kept_run.h"

#include <algorithm>
#include <utility>

#include "server/protocol/reading.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// For the other daemons to hear that the afterlife is to end, and finish their calls.
constexpr absl::Duration kPatience = absl::Seconds(10);

View WithoutHelpers(const View& view) {
  peer::View proto = view.proto();
  proto.set_afterlife(true);
  const auto homes = static_cast<int>(view.worker_hosts().size());
  proto.mutable_hosts()->DeleteSubrange(homes, proto.hosts_size() - homes);
  for (peer::View::Host& host : *proto.mutable_hosts()) host.set_share(1.0 / homes);
  return View::Parse(std::move(proto)).value();
}

}  // namespace

KeptRun::KeptRun(const Machinery& machinery, const Job& run, std::function<void()> changed)
    : machinery_(machinery),
      view_(WithoutHelpers(run.view())),
      self_(run.self()),
      store_(run.store()),
      failure_(run.failure()),
      status_(run.Describe({})),
      changed_(std::move(changed)) {}

KeptRun::~KeptRun() {
  if (afterlife_ == nullptr || afterlife_->over()) return;
  afterlife_->EndAfterlife();
  machinery_.loop.After(kPatience, [weak = std::weak_ptr(afterlife_)] {
    if (const std::shared_ptr<Job> job = weak.lock()) {
      job->Fail(absl::UnavailableError("the kept job was dropped, or runs again"));
    }
  });
}

void KeptRun::Submit(Call call, Answer answer) {
  // A pull must take its turn with the afterlife's pushes.
  const bool contended = afterlife_ && !afterlife_->over() && call.verb == Verb::kPull;
  if (IsLocalRead(*store_, call) && !contended) return std::move(answer)(Read(*store_, call));
  const absl::StatusOr<std::shared_ptr<Job>> job = Afterlife();
  if (!job.ok()) return std::move(answer)(Refusal(call, job.status()));
  if (call.verb != Verb::kInit) return (*job)->Submit(std::move(call), std::move(answer));
  (*job)->Submit(std::move(call),
                 [changed = changed_, answer = std::move(answer)](v1::Reply reply) mutable {
                   changed();
                   std::move(answer)(std::move(reply));
                 });
}

absl::StatusOr<std::shared_ptr<Job>> KeptRun::Afterlife() {
  GRADKV_RETURN_IF_ERROR(WithContext("the job has ended", failure_));
  if (afterlife_ == nullptr || afterlife_->over()) {
    afterlife_ = std::make_shared<Job>(machinery_, view_, self_, store_, [] {});
    afterlife_->Start();
  }
  return afterlife_;
}

peer::JobRecord::Holder KeptRun::Holding() const {
  peer::JobRecord::Holder holder;
  holder.set_incarnation(incarnation());
  holder.set_failure(failure_.message());
  if (!std::ranges::all_of(
          *store_, [](const auto& entry) { return entry.second->definition().replicated(); })) {
    holder.set_homes(view_.hosts().size());
  }
  return holder;
}

v1::JobStatus KeptRun::Describe(const v1::StatusRequest& request) const {
  v1::JobStatus status = status_;
  if (failure_.ok()) status.set_state(v1::JobStatus::STATE_KEPT);
  status.set_keys(store_->size());
  status.clear_send_bits_per_second();
  status.clear_receive_bits_per_second();
  *status.mutable_first_keys() = ListKeys(*store_, request.most_keys());
  return status;
}

}  // namespace gradkv
