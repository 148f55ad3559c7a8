#ifndef GRADKV_SERVER_FIXED_SEAT_H_
#define GRADKV_SERVER_FIXED_SEAT_H_

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "server/job.h"
#include "server/seat.h"

namespace gradkv {

// One rank of a fixed job.
class FixedSeat final : public Seat {
 public:
  // `withdraw` is for a worker that is lost before it is seated.
  FixedSeat(Rank rank, std::function<void()> withdraw)
      : rank_(rank), withdraw_(std::move(withdraw)) {}

  void SeatIn(std::shared_ptr<Job> job) { job_ = std::move(job); }

  void Submit(Call call, Answer answer) override {
    job_->Submit(std::move(call), std::move(answer));
  }
  void OnLost(std::string_view why) override {
    job_ ? job_->OnWorkerLost(rank_, why) : withdraw_();
  }
  void OnMissed(const absl::Status& cause) override { job_->Fail(cause); }
  absl::Status failure() const override { return job_->failure(); }

 private:
  const Rank rank_;
  const std::function<void()> withdraw_;
  std::shared_ptr<Job> job_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_FIXED_SEAT_H_
