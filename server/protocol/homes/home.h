#ifndef GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_

#include <cstddef>
#include <memory>

#include "absl/time/time.h"
#include "server/protocol/errands.h"
#include "server/protocol/homes/staleness.h"
#include "server/protocol/homes/turns.h"
#include "server/store/stored_key.h"

namespace gradkv {

// Runs other daemons' errands, and this one's, on the asynchronous keys and the rows that live
// here. Each takes its turn, so a reader sees whole values and whole rows.
class Home {
 public:
  Home(Context& context, Errands& errands, Turns& turns, Staleness& staleness)
      : context_(context), errands_(errands), turns_(turns), staleness_(staleness) {}

  void Serve(std::shared_ptr<StoredKey> key, Errands::Request request, absl::Time now);

 private:
  struct Visit {
    std::shared_ptr<StoredKey> key;
    Errands::Request request;
  };
  using Ptr = std::shared_ptr<const Visit>;

  void Queue(const Ptr& visit);
  void Begin(const Ptr& visit);
  void End(const Ptr& visit, absl::StatusOr<Letter> result);

  void SetOptimizer(const Ptr& visit);
  void Push(const Ptr& visit);
  void PushRows(const Ptr& visit);
  void EndPush(const Ptr& visit);
  void Pull(const Ptr& visit);
  void PullRows(const Ptr& visit);
  void DeleteRows(const Ptr& visit);
  void Export(const Ptr& visit, size_t shard, bool state);

  Context& context_;
  Errands& errands_;
  Turns& turns_;
  Staleness& staleness_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_HOME_H_
