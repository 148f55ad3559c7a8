#include "client/batch_calls.h"

#include <chrono>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/batch_root.h"
#include "client/fork.h"
#include "client/waiting.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

static_assert(static_cast<int>(Tail::kWrap) == v1::BatchPlan::TAIL_WRAP &&
              static_cast<int>(Deal::kSame) == v1::BatchPlan::DEAL_SAME);

// All but where it starts and ends.
v1::BatchPlan PlanOf(const BatchOptions& options) {
  v1::BatchPlan plan;
  plan.set_size(options.size);
  plan.set_global_batch(options.global_batch);
  plan.set_seed(options.seed);
  plan.set_sequential(!options.shuffle);
  plan.set_tail(static_cast<v1::BatchPlan::Tail>(options.tail));
  plan.set_deal(static_cast<v1::BatchPlan::Deal>(options.deal));
  plan.mutable_batch_sizes()->Add(options.batch_sizes.begin(), options.batch_sizes.end());
  plan.set_balance(options.balance);
  plan.mutable_max_batch_sizes()->Add(options.max_batch_sizes.begin(),
                                      options.max_batch_sizes.end());
  return plan;
}

class DealtBatches final : public BatchStream {
 public:
  // `call` has its name, and its plan but for the start and the end.
  DealtBatches(std::weak_ptr<Session> session, v1::GetBatch call, const BatchOptions& options,
               std::optional<BatchRoot> root, std::shared_ptr<std::atomic<uint64_t>> passes)
      : session_(std::move(session)),
        timeout_(options.timeout),
        root_(std::move(root)),
        passes_(std::move(passes)),
        call_(std::move(call)),
        epochs_(options.epochs) {}

  absl::Status Rewind() { return MoveTo(StartOf(0), epochs_); }

  int64_t steps() const override { return steps_; }
  BatchPosition position() const override { return position_; }

  absl::Status SetEpoch(int64_t epoch) override {
    const bool stays = position_.epoch == epoch && !began_epoch_;
    GRADKV_RETURN_IF_ERROR(MoveTo(stays ? position_ : StartOf(epoch), After(epoch)));
    one_epoch_ = true;
    return absl::OkStatus();
  }

  absl::Status Restore(const BatchPosition& position) override {
    return MoveTo(position, one_epoch_ ? After(position.epoch) : epochs_);
  }

  absl::StatusOr<std::optional<Batch>> Next() override {
    NotePace();
    if (call_.step() == steps_) return std::nullopt;
    if (!std::exchange(has_pass_, true)) call_.set_pass((*passes_)++);
    GRADKV_ASSIGN_OR_RETURN(const v1::Batch dealt, Fetch());
    Batch batch{.step = call_.step(),
                .epoch = dealt.epoch(),
                .indices = {dealt.indices().begin(), dealt.indices().end()},
                .padding = dealt.padding(),
                .global_size = dealt.global_size(),
                .previous_epoch_detail = dealt.previous_epoch_detail(),
                .epoch_detail = dealt.epoch_detail(),
                .is_new_epoch = dealt.is_new_epoch()};
    if (root_) {
      GRADKV_ASSIGN_OR_RETURN(batch.arrays, root_->ShareArrays(dealt));
    }
    call_.set_step(call_.step() + 1);
    position_ = FromProto(dealt.next());
    began_epoch_ = !dealt.is_new_epoch();
    samples_in_hand_ = dealt.indices_size();
    handed_out_ = Waiting::WorkingTime();
    return batch;
  }

 private:
  static int64_t After(int64_t epoch) {
    return epoch == std::numeric_limits<int64_t>::max() ? epoch : epoch + 1;
  }

  BatchPosition StartOf(int64_t epoch) const {
    return {call_.plan().size(), call_.plan().seed(), epoch};
  }

  absl::Status MoveTo(BatchPosition position, std::optional<int64_t> end_epoch) {
    v1::GetBatch call = call_;
    call.set_step(0);
    *call.mutable_plan()->mutable_start() = ToProto(position);
    call.mutable_plan()->clear_end_epoch();
    if (end_epoch) call.mutable_plan()->set_end_epoch(*end_epoch);
    v1::GetBatch count = call;
    count.set_count_only(true);
    count.clear_pace();
    GRADKV_ASSIGN_OR_RETURN(const v1::Batch counted, Ask(count));
    call_ = std::move(call);
    steps_ = counted.steps_left();
    position_ = std::move(position);
    has_pass_ = false;
    began_epoch_ = false;
    return absl::OkStatus();
  }

  void NotePace() {
    if (samples_in_hand_ == 0 || !call_.plan().balance()) return;
    const std::chrono::duration<double> took = Waiting::WorkingTime() - handed_out_;
    call_.mutable_pace()->set_samples(std::exchange(samples_in_hand_, 0));
    call_.mutable_pace()->set_seconds(took.count());
  }

  absl::StatusOr<v1::Batch> Fetch() {
    while (true) {
      absl::StatusOr<v1::Batch> batch = Ask(call_);
      call_.clear_pace();
      if (!batch.ok() || !batch->has_order_wanted() || !root_) return batch;
      absl::StatusOr<v1::Request> order = root_->Supply(call_, batch->order_wanted());
      if (!order.ok()) return WithContext(What(), order.status());
      GRADKV_RETURN_IF_ERROR(Call(*std::move(order)).status());
    }
  }

  absl::StatusOr<v1::Batch> Ask(const v1::GetBatch& call) const {
    v1::Request request = NewRequest(timeout_);
    *request.mutable_get_batch() = call;
    GRADKV_ASSIGN_OR_RETURN(Answer answer, Call(std::move(request)));
    return std::move(*answer.reply.mutable_batch());
  }

  absl::StatusOr<Answer> Call(v1::Request request) const {
    GRADKV_RETURN_IF_ERROR(CheckNotForked());
    const std::shared_ptr<Session> session = session_.lock();
    if (session == nullptr) return WithContext(What(), ClosedError());
    return session->Call(std::move(request), What());
  }

  std::string What() const { return Describe("batches", call_.name()); }

  const std::weak_ptr<Session> session_;
  const std::optional<absl::Duration> timeout_;
  std::optional<BatchRoot> root_;
  const std::shared_ptr<std::atomic<uint64_t>> passes_;

  v1::GetBatch call_;  // For the next batch.
  const std::optional<int64_t> epochs_;
  bool one_epoch_ = false;
  int64_t steps_ = 0;
  BatchPosition position_;
  bool has_pass_ = false;     // A pass is counted at its first batch, not when it is planned.
  bool began_epoch_ = false;  // A batch of this pass has begun in the position's epoch.

  int64_t samples_in_hand_ = 0;
  Waiting::Clock::time_point handed_out_;
};

absl::Status CheckOptions(std::string_view name, const BatchOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckName(name));
  GRADKV_RETURN_IF_ERROR(CheckTimeout(options.timeout));
  if (options.epochs && *options.epochs < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("epochs must not be negative, but is ", *options.epochs));
  }
  if (!options.root && (options.order || options.load)) {
    return absl::InvalidArgumentError("order and load need root, the rank that runs them");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<BatchStream>> BatchCalls::Start(std::string_view name,
                                                               const BatchOptions& options) {
  GRADKV_RETURN_IF_ERROR(WithContext(Describe("batches", name), CheckOptions(name, options)));
  v1::GetBatch call;
  call.set_name(name);
  *call.mutable_plan() = PlanOf(options);
  std::optional<BatchRoot> root;
  if (options.root) {
    GRADKV_ASSIGN_OR_RETURN(
        root, BatchRoot::Agree(collectives_, call.name(), rank_, options, *call.mutable_plan()));
    call.set_whole(root->needs_all_indices());
  }
  auto stream = std::make_unique<DealtBatches>(session_, std::move(call), options, std::move(root),
                                               PassesOf(name));
  GRADKV_RETURN_IF_ERROR(stream->Rewind());
  if (!options.resumable) return stream;
  return bookmarks_.Track(name, std::move(stream));
}

BatchCalls::Passes BatchCalls::PassesOf(std::string_view name) {
  const absl::MutexLock lock(mutex_);
  Passes& passes = passes_[name];
  if (passes == nullptr) passes = std::make_shared<std::atomic<uint64_t>>();
  return passes;
}

}  // namespace gradkv::client
