#ifndef GRADKV_SERVER_PROTOCOL_HOMES_CHANGES_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_CHANGES_H_

#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/protocol/errands.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/homes/staleness.h"
#include "server/protocol/homes/turns.h"
#include "server/store/stored_key.h"

namespace gradkv {

// An errand, with the key that it is about.
struct Visit {
  const peer::Errand& errand() const { return request.letter.errand(); }

  std::shared_ptr<StoredKey> key;
  Errands::Request request;
};
using VisitPtr = std::shared_ptr<const Visit>;

// Makes the asynchronous changes to what a home holds. Where there are backups, it has them repeat
// each change, in the same order, before it acknowledges that.
class Changes {
 public:
  Changes(Context& context, Errands& errands, const Directory& directory, Turns& turns,
          Staleness& staleness)
      : context_(context),
        errands_(errands),
        directory_(directory),
        turns_(turns),
        staleness_(staleness) {}

  // For a push, a deletion, a new optimizer or a mirror, which has the key's turn. Ends that turn.
  void Begin(const VisitPtr& visit);

 private:
  struct Copies {
    std::vector<HostId> hosts;
    std::vector<Letter> letters;
  };
  struct RowChange;

  void SetOptimizer(const VisitPtr& visit);
  void PushValue(const VisitPtr& visit);
  void ChangeRows(const VisitPtr& visit, const PartSet& shards);
  Copies ForBackups(const RowList& rows, const peer::Errand::Mirror& mirror) const;
  void Finish(const VisitPtr& visit, Copies copies);
  void PassOn(const VisitPtr& visit, Copies copies,
              absl::AnyInvocable<void(const absl::Status&) &&> done);
  void Reply(const Visit& visit, const absl::Status& status, uint64_t round);
  void End(const VisitPtr& visit, const absl::Status& status);

  Context& context_;
  Errands& errands_;
  const Directory& directory_;
  Turns& turns_;
  Staleness& staleness_;

  // Apart from the key's own turn, or two homes that are each other's backups would deadlock.
  Turns passing_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_CHANGES_H_
