#ifndef GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_

#include <cstddef>
#include <memory>

#include "absl/time/time.h"
#include "server/protocol/errands.h"
#include "server/protocol/homes/changes.h"
#include "server/protocol/homes/staleness.h"
#include "server/protocol/homes/turns.h"
#include "server/store/stored_key.h"

namespace gradkv {

// Runs other daemons' errands, and this one's, on the asynchronous keys and the rows that live
// here. Each takes its turn, so a reader sees whole values and whole rows.
class Home {
 public:
  Home(Context& context, Errands& errands, const Directory& directory, Turns& turns,
       Staleness& staleness)
      : context_(context),
        errands_(errands),
        turns_(turns),
        staleness_(staleness),
        changes_(context, errands, directory, turns, staleness) {}

  void Serve(std::shared_ptr<StoredKey> key, Errands::Request request, absl::Time now);

 private:
  void Queue(const VisitPtr& visit);
  void Begin(const VisitPtr& visit);
  void End(const VisitPtr& visit, absl::StatusOr<Letter> result);

  void Pull(const VisitPtr& visit);
  void PullRows(const VisitPtr& visit);
  void Export(const VisitPtr& visit, size_t shard, bool state);

  Context& context_;
  Errands& errands_;
  Turns& turns_;
  Staleness& staleness_;
  Changes changes_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_
