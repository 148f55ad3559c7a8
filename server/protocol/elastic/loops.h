#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_LOOPS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_LOOPS_H_

// What workers' requests for steps mean, given how far the job has come. Pure functions.

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "server/batches/plan.h"
#include "server/protocol/view.h"

namespace gradkv {

// The request's plan, with the job's next step of that name as step 0. InvalidArgument if it is
// not one for steps, or does not fit the job.
absl::StatusOr<Plan> PlanOfRest(const v1::NextStep& request, const peer::Progress& progress,
                                int workers);

// They have one name, and are not passes over different epochs.
bool IsSameLoop(const v1::NextStep& a, const v1::NextStep& b);

// For two requests for one loop. InvalidArgument that shows both.
absl::Status CheckSameSteps(const v1::NextStep& own, const v1::NextStep& leaders);

int64_t StepsDone(const peer::Progress& progress, const std::string& name);
void CountCommit(const peer::Opening& opening, peer::Progress& progress);

// The workers that want steps, in one view.
struct Headcount {
  explicit Headcount(const View& view);

  bool paused() const { return stepping + benched < needed; }

  int stepping = 0;
  int informed = 0;
  int benched = 0;
  int needed = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_LOOPS_H_
