#include "server/protocol/elastic/loops.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr int kMostAhead = 16;

absl::Status CheckIsForSteps(const v1::NextStep& request) {
  const v1::BatchPlan& plan = request.plan();
  if (plan.tail() != v1::BatchPlan::TAIL_EXACT || plan.deal() != v1::BatchPlan::DEAL_STRIDED ||
      !plan.batch_sizes().empty() || plan.balance() || plan.has_order_from()) {
    return absl::InvalidArgumentError(
        "steps must not depend on the number of workers, so they need tail=exact and deal=strided, "
        "and take no batch_sizes, balance or root");
  }
  if (!plan.start().left().empty() || plan.start().size() != 0) {
    return absl::InvalidArgumentError("the job keeps the position of steps; give only an epoch");
  }
  if (request.max_batch() < 0) return absl::InvalidArgumentError("max_batch is negative");
  if (request.ahead() >= 0 && request.ahead() <= kMostAhead) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("ahead must be from 0 to ", kMostAhead, ", but is ", request.ahead()));
}

std::string DescribeSteps(const v1::NextStep& request) {
  const v1::BatchPlan& plan = request.plan();
  return absl::StrCat(
      "size=", plan.size(), ", global_batch=", plan.global_batch(), ", seed=", plan.seed(),
      plan.has_end_epoch() ? absl::StrCat(", epochs=", plan.end_epoch()) : "",
      plan.start().epoch() > 0 ? absl::StrCat(", first_epoch=", plan.start().epoch()) : "",
      plan.sequential() ? ", no shuffle" : "", request.has_state() ? ", shared state" : "");
}

}  // namespace

absl::StatusOr<Plan> PlanOfRest(const v1::NextStep& request, const peer::Progress& progress,
                                int workers) {
  GRADKV_RETURN_IF_ERROR(CheckIsForSteps(request));
  if (progress.has_state() && !request.has_state()) {
    return absl::InvalidArgumentError("the job's workers share a state, and this one shares none");
  }
  v1::BatchPlan plan = request.plan();
  const auto loop = progress.loops().find(request.name());
  if (loop != progress.loops().end() && loop->second.position().epoch() >= plan.start().epoch()) {
    *plan.mutable_start() = loop->second.position();
  }
  const v1::BatchPosition& start = plan.start();
  if (start.size() != 0 && (start.size() != plan.size() || start.seed() != plan.seed())) {
    return absl::InvalidArgumentError(absl::StrCat("this worker has ", DescribeSteps(request),
                                                   ", but the job has size=", start.size(),
                                                   " and seed=", start.seed()));
  }
  return Plan::Parse(plan, std::max(1, workers));
}

bool IsSameLoop(const v1::NextStep& a, const v1::NextStep& b) {
  const auto precedes = [](const v1::BatchPlan& first, const v1::BatchPlan& second) {
    return first.has_end_epoch() && first.end_epoch() <= second.start().epoch();
  };
  return a.name() == b.name() && !precedes(a.plan(), b.plan()) && !precedes(b.plan(), a.plan());
}

absl::Status CheckSameSteps(const v1::NextStep& own, const v1::NextStep& leaders) {
  if (DescribeSteps(own) == DescribeSteps(leaders)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("this worker has ", DescribeSteps(own),
                                                 ", but the job has ", DescribeSteps(leaders)));
}

int64_t StepsDone(const peer::Progress& progress, const std::string& name) {
  const auto loop = progress.loops().find(name);
  return loop == progress.loops().end() ? 0 : loop->second.steps();
}

void CountCommit(const peer::Opening& opening, peer::Progress& progress) {
  peer::Progress::Loop& loop = (*progress.mutable_loops())[opening.request().name()];
  *loop.mutable_position() = opening.batches(0).batch().next();
  loop.set_steps(opening.number() + 1);
  *progress.mutable_latest() = opening.request();
  progress.set_has_state(opening.request().has_state());
  progress.set_saved_at(opening.saved_at());
}

Headcount::Headcount(const View& view) : needed(view.proto().elastic().min_workers()) {
  for (const peer::View::Host& host : view.proto().hosts()) {
    for (const peer::Worker& worker : host.workers()) {
      stepping += worker.stepping() ? 1 : 0;
      informed += worker.informed() ? 1 : 0;
      benched += worker.benched() ? 1 : 0;
    }
  }
}

}  // namespace gradkv
