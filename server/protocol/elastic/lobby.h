#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_LOBBY_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_LOBBY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "server/protocol/actions.h"
#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/known_record.h"

namespace gradkv {

// The crew's workers from their Join until it is answered. That is not before their first view's
// handover is done, so a worker whose daemon cannot take part hears why.
class Lobby {
 public:
  Lobby(const std::string& job, Crew& crew, const KnownRecord& record,
        std::vector<Actions::Answer>& answers)
      : job_(job), crew_(crew), record_(record), answers_(answers) {}

  // It is refused unless there is room for what it adds to each of the keys' rounds.
  void Enter(Application application, const Store& store, MemoryBudget& budget, absl::Time now);

  void TurnAwayUnfit(absl::Time now);  // Those with no seat that may not go on waiting.
  void LetIn(const View& view, const peer::Progress& progress);

  // Also for workers that have joined.
  void SendAway(uint64_t session, const Farewell& farewell);
  void SendAllAway(const Farewell& farewell);
  void SendWaitingAway(const Farewell& farewell);

  // The others have evicted this daemon. Those that were waiting in the view try again, but only at
  // `retry_at`, for the others may be unable to reach it.
  void SetBack(std::string why, absl::Time retry_at);
  void OnSeated();

  // For a daemon that is in no view.
  std::optional<peer::Succession::Applicant> Applicant(absl::Time now) const;

  bool has_waiting() const { return !Waiting().empty(); }
  std::string WhyWaiting() const;

 private:
  std::vector<uint64_t> Waiting() const;  // Their sessions.

  const std::string& job_;
  Crew& crew_;
  const KnownRecord& record_;
  std::vector<Actions::Answer>& answers_;
  std::string setback_;
  absl::Time retry_at_ = absl::InfinitePast();
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_LOBBY_H_
