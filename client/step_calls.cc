#include "client/step_calls.h"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/fork.h"
#include "client/payload.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {

absl::StatusOr<bool> Step::Commit() {
  GRADKV_ASSIGN_OR_RETURN(std::optional<Groups> outcome, commit_());
  if (outcome) groups = *outcome;
  return outcome.has_value();
}

namespace client {
namespace {

constexpr int kMostAhead = 16;

absl::Status CheckAtLeast(std::string_view name, std::optional<int64_t> value, int64_t least) {
  if (!value || *value >= least) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be at least ", least, ", but is ", *value));
}

absl::Status CheckStepsOptions(const StepsOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckTimeout(options.timeout));
  GRADKV_RETURN_IF_ERROR(CheckAtLeast("size", options.size, 1));
  GRADKV_RETURN_IF_ERROR(CheckAtLeast("global_batch", options.global_batch, 1));
  GRADKV_RETURN_IF_ERROR(CheckAtLeast("epochs", options.epochs, 0));
  GRADKV_RETURN_IF_ERROR(CheckAtLeast("first_epoch", options.first_epoch, 0));
  GRADKV_RETURN_IF_ERROR(CheckAtLeast("max_batch", options.max_batch, 1));
  if (options.ahead >= 0 && options.ahead <= kMostAhead) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("ahead must be from 0 to ", kMostAhead, ", but is ", options.ahead));
}

absl::Status CheckElastic(const Session& session, std::string_view what) {
  GRADKV_RETURN_IF_ERROR(session.CheckOpen(what));
  if (session.elastic()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(what, ": only for a worker of an elastic job; connect with `elastic`"));
}

v1::Request NextStepRequest(std::string_view name, const StepsOptions& options) {
  v1::Request request = NewRequest(options.timeout);
  v1::NextStep& call = *request.mutable_next_step();
  call.set_name(name);
  call.set_max_batch(options.max_batch.value_or(0));
  call.set_ahead(options.ahead);
  v1::BatchPlan& plan = *call.mutable_plan();
  plan.set_size(options.size);
  plan.set_global_batch(options.global_batch);
  plan.set_seed(options.seed);
  plan.set_sequential(!options.shuffle);
  plan.set_tail(v1::BatchPlan::TAIL_EXACT);
  if (options.first_epoch > 0) plan.mutable_start()->set_epoch(options.first_epoch);
  if (options.epochs) plan.set_end_epoch(*options.epochs);
  return request;
}

// The state travels as int64s: its length, and then its bytes.
v1::Request SupplyStateRequest(std::string state) {
  const auto size = static_cast<int64_t>(state.size());
  const int64_t words = (size + 7) / 8;
  absl::Cord data(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)));
  data.Append(std::move(state));
  data.Append(std::string(8 * words - size, '\0'));
  v1::Request request;
  request.mutable_supply_state();
  *request.mutable_tensor() = ToProto(TensorSpec{DType::kInt64, {1 + words}});
  request.set_data(data);
  return request;
}

absl::Status RestoreFrom(const absl::StatusOr<Answer>& answer, const RestoreState& restore) {
  GRADKV_ASSIGN_OR_RETURN(const Tensor state, TakeTensor(answer));
  const bool framed = state.spec().dtype == DType::kInt64 && state.spec().elements() > 0;
  const int64_t size = framed ? state.values<int64_t>()[0] : -1;
  if (size < 0 || std::cmp_greater(size, state.spec().bytes() - sizeof(size))) {
    return absl::DataLossError("it is not a length and that many bytes");
  }
  return restore(
      {reinterpret_cast<const char*>(state.data()) + sizeof(size), static_cast<size_t>(size)});
}

void FillStep(const v1::Step& dealt, Step& step) {
  const v1::Batch& batch = dealt.batch();
  step.number = dealt.number();
  step.rank = dealt.rank();
  step.world_size = dealt.world_size();
  step.is_leader = dealt.leader();
  step.fresh = dealt.fresh();
  step.indices.assign(batch.indices().begin(), batch.indices().end());
  auto first = step.indices.begin();
  for (const int64_t size : dealt.micro_batches()) {
    const auto end = first + std::min<int64_t>(size, step.indices.end() - first);
    step.micro_batches.emplace_back(std::exchange(first, end), end);
  }
  for (const v1::Batch& later : dealt.ahead()) {
    step.ahead.emplace_back(later.indices().begin(), later.indices().end());
  }
  step.global_size = batch.global_size();
  step.epoch = batch.epoch();
  step.epoch_detail = batch.epoch_detail();
  step.is_new_epoch = batch.is_new_epoch();
}

}  // namespace

class StepCalls::Loop final : public StepStream {
 public:
  Loop(std::shared_ptr<StepCalls> calls, v1::Request request)
      : calls_(std::move(calls)),
        request_(std::move(request)),
        what_(Describe("steps", request_.next_step().name())) {}

  ~Loop() override { Abandon(); }

  absl::StatusOr<std::optional<Step>> Next() override {
    GRADKV_RETURN_IF_ERROR(CheckNotForked());
    if (open_ != nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat(what_, ": step ", open_->number, " is still open; call its Commit first"));
    }
    if (over_) return std::nullopt;
    const std::shared_ptr<const Sharing> sharing = calls_->sharing();
    const absl::StatusOr<Answer> answer = Ask(sharing.get());
    GRADKV_RETURN_IF_ERROR(answer.status());
    const v1::Step& dealt = answer->reply.step();
    if (!dealt.over()) open_ = std::make_shared<OpenStep>(OpenStep{this, dealt.number()});
    if (sharing != nullptr && !answer->reply.tensors().empty()) {
      if (const absl::Status status = RestoreFrom(answer, sharing->restore); !status.ok()) {
        Abandon();
        return WithContext(what_ + ": cannot restore the shared state", status);
      }
    }
    over_ = dealt.over();
    if (over_) return std::nullopt;
    Step step([open = std::weak_ptr(open_), what = what_]() -> Outcome {
      if (const std::shared_ptr<OpenStep> held = open.lock()) return held->loop->End(false);
      return absl::FailedPreconditionError(
          absl::StrCat(what, ": this step has had its Commit, or its stream is gone"));
    });
    FillStep(dealt, step);
    return step;
  }

 private:
  using Outcome = absl::StatusOr<std::optional<Step::Groups>>;

  // A Step points to it weakly, and so can end no step but its own.
  struct OpenStep {
    Loop* loop;
    int64_t number;
  };

  // Returns a step, or the end of them.
  absl::StatusOr<Answer> Ask(const Sharing* sharing) {
    Session& session = *calls_->session_;
    request_.mutable_next_step()->set_has_state(sharing != nullptr);
    while (true) {
      GRADKV_ASSIGN_OR_RETURN(Answer answer, session.Call(request_, what_));
      const v1::Step& dealt = answer.reply.step();
      calls_->Note(request_.next_step().name(), dealt);
      if (!dealt.warning().empty()) std::cerr << absl::StrCat("gradkv: ", dealt.warning(), "\n");
      if (!dealt.state_wanted()) return answer;
      absl::StatusOr<std::string> state =
          sharing != nullptr ? sharing->dump()
                             : absl::FailedPreconditionError("call ShareState before the steps");
      if (!state.ok()) return WithContext(what_ + ": cannot dump the shared state", state.status());
      GRADKV_RETURN_IF_ERROR(session.Call(SupplyStateRequest(*std::move(state)), what_).status());
    }
  }

  Outcome End(bool abandon) {
    GRADKV_RETURN_IF_ERROR(CheckNotForked());
    const std::string what = absl::StrCat(what_, ", commit of step ", open_->number);
    // Or the step's samples would count, without their gradient.
    if (!abandon) GRADKV_RETURN_IF_ERROR(WithContext(what, calls_->failures_->FirstUnseen()));
    open_ = nullptr;
    v1::Request request;
    request.mutable_commit()->set_abandon(abandon);
    GRADKV_ASSIGN_OR_RETURN(const Answer answer, calls_->session_->Call(std::move(request), what));
    if (!answer.reply.outcome().committed()) return std::nullopt;
    Step::Groups groups;
    for (const auto& [name, verdict] : answer.reply.outcome().groups()) {
      groups[name] = {verdict.grad_norm(), verdict.skipped()};
    }
    return groups;
  }

  // It fails only if the client is closed or the job has ended, and then no step is left open.
  void Abandon() {
    if (open_ != nullptr) End(/*abandon=*/true).IgnoreError();
  }

  const std::shared_ptr<StepCalls> calls_;
  v1::Request request_;
  const std::string what_;
  std::shared_ptr<OpenStep> open_;
  bool over_ = false;
};

absl::StatusOr<std::unique_ptr<StepStream>> StepCalls::Start(std::string_view name,
                                                             const StepsOptions& options) {
  const std::string what = Describe("steps", name);
  GRADKV_RETURN_IF_ERROR(CheckElastic(*session_, what));
  GRADKV_RETURN_IF_ERROR(WithContext(what, CheckName(name)));
  GRADKV_RETURN_IF_ERROR(WithContext(what, CheckStepsOptions(options)));
  return std::make_unique<Loop>(shared_from_this(), NextStepRequest(name, options));
}

absl::Status StepCalls::ShareState(DumpState dump, RestoreState restore) {
  GRADKV_RETURN_IF_ERROR(CheckElastic(*session_, "share_state"));
  if (!dump || !restore) {
    return absl::InvalidArgumentError("share_state: it needs both `dump` and `restore`");
  }
  const absl::MutexLock lock(mutex_);
  sharing_ = std::make_shared<const Sharing>(Sharing{std::move(dump), std::move(restore)});
  return absl::OkStatus();
}

bool StepCalls::unfinished() const {
  const absl::MutexLock lock(mutex_);
  return !unfinished_.empty();
}

std::shared_ptr<const StepCalls::Sharing> StepCalls::sharing() const {
  const absl::MutexLock lock(mutex_);
  return sharing_;
}

void StepCalls::Note(const std::string& name, const v1::Step& step) {
  rank_ = step.rank();
  world_size_ = step.world_size();
  is_leader_ = step.leader();
  const absl::MutexLock lock(mutex_);
  if (step.over()) {
    unfinished_.erase(name);
  } else {
    unfinished_.insert(name);
  }
}

}  // namespace client
}  // namespace gradkv
