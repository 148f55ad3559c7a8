#include "server/machinery.h"

#include <utility>
#include <variant>

#include "server/protocol/context.h"

namespace gradkv {

void Machinery::Start(Actions::Task task, LocalReducer* reducer,
                      absl::AnyInvocable<void(const absl::Status&) const> report) const {
  if (auto* computation = std::get_if<Actions::Computation>(&task.work)) {
    auto done = [report = std::move(report)] { report(absl::OkStatus()); };
    if (computation->bytes == Context::kBlocking) {
      return loop.OffloadBlocking(std::move(computation->run), std::move(done));
    }
    return loop.Offload(computation->bytes, std::move(computation->run), std::move(done));
  }
  reducer->Run(
      std::get<LocalPass>(std::move(task.work)),
      [&loop = loop, hold = loop.Hold(), report = std::move(report)](absl::Status status) mutable {
        loop.Run([report = std::move(report), status = std::move(status)] { report(status); });
      });
}

std::vector<int> LocalRanksOf(const peer::View::Host& host) {
  std::vector<int> local_ranks;
  for (const peer::Worker& worker : host.workers()) {
    local_ranks.push_back(worker.has_local_rank() ? worker.local_rank()
                                                  : static_cast<int>(local_ranks.size()));
  }
  return local_ranks;
}

}  // namespace gradkv
