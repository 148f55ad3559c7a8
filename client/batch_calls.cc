#include "client/batch_calls.h"

#include <cstddef>
#include <deque>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/outcome.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr size_t kBatchesAhead = 4;

absl::StatusOr<int64_t> CountSteps(const BatchOptions& options) {
  for (const auto& [name, value] : {std::pair{"size", options.size},
                                    {"global_batch", options.global_batch},
                                    {"epochs", options.epochs}}) {
    if (value < 1) {
      return absl::InvalidArgumentError(absl::StrCat(name, " must be at least 1, but is ", value));
    }
  }
  const int64_t per_epoch = (options.size - 1) / options.global_batch + 1;
  int64_t steps = 0;
  if (__builtin_mul_overflow(per_epoch, options.epochs, &steps)) {
    return absl::InvalidArgumentError(
        absl::StrCat(options.epochs, " epochs of ", per_epoch, " steps are too many to count"));
  }
  return steps;
}

absl::StatusOr<Batch> ReadBatch(int64_t step, const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  const v1::Batch& batch = answer->reply.batch();
  return Batch{.step = step,
               .epoch = batch.epoch(),
               .indices = {batch.indices().begin(), batch.indices().end()},
               .padding = batch.padding()};
}

class PrefetchingStream final : public BatchStream {
 public:
  // `call` lacks only its step.
  PrefetchingStream(std::weak_ptr<Session> session, v1::GetBatch call, int64_t steps)
      : session_(std::move(session)), call_(std::move(call)), steps_(steps) {}

  absl::Status AwaitFirst(Session& session) {
    FetchAhead(session, 1);
    return ahead_.front().Wait().status();
  }

  int64_t steps() const override { return steps_; }

  absl::StatusOr<std::optional<Batch>> Next() override {
    GRADKV_RETURN_IF_ERROR(CheckNotForked());
    if (ahead_.empty() && requested_ == steps_) return std::nullopt;
    const std::shared_ptr<Session> session = session_.lock();
    if (session == nullptr) return absl::FailedPreconditionError(What() + ": the client is closed");
    GRADKV_RETURN_IF_ERROR(session->CheckOpen(What()));
    FetchAhead(*session, kBatchesAhead);
    // A failure stays at the front, so that no batch is skipped.
    GRADKV_ASSIGN_OR_RETURN(Batch batch, ahead_.front().Wait());
    ahead_.pop_front();
    return batch;
  }

 private:
  std::string What() const { return Describe("batches", call_.name()); }

  void FetchAhead(Session& session, size_t count) {
    while (ahead_.size() < count && requested_ < steps_) {
      const int64_t step = requested_++;
      v1::Request request;
      *request.mutable_get_batch() = call_;
      request.mutable_get_batch()->set_step(step);
      ahead_.push_back(Launch<Batch>(/*failures=*/nullptr, [&](const Done<Batch>& done) {
        session.Send(
            std::move(request), absl::StrCat(What(), ", step ", step),
            [step, done](const absl::StatusOr<Answer>& answer) { done(ReadBatch(step, answer)); });
        return absl::OkStatus();
      }));
    }
  }

  const std::weak_ptr<Session> session_;
  const v1::GetBatch call_;
  const int64_t steps_;
  int64_t requested_ = 0;
  std::deque<Future<Batch>> ahead_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchStream>> BatchCalls::Start(std::string_view name,
                                                               const BatchOptions& options) {
  const absl::StatusOr<int64_t> steps = CountSteps(options);
  absl::Status status = CheckName(name);
  status.Update(steps.status());
  if (!status.ok()) return Prefix(Describe("batches", name), status);

  v1::GetBatch call;
  call.set_name(name);
  v1::BatchPlan& plan = *call.mutable_plan();
  plan.set_size(options.size);
  plan.set_global_batch(options.global_batch);
  plan.set_seed(options.seed);
  plan.set_sequential(!options.shuffle);

  const absl::MutexLock lock(mutex_);
  uint64_t& passes = passes_[name];
  call.set_pass(passes);
  auto stream = std::make_unique<PrefetchingStream>(session_, std::move(call), *steps);
  GRADKV_RETURN_IF_ERROR(stream->AwaitFirst(*session_));
  ++passes;
  return stream;
}

}  // namespace gradkv::client
