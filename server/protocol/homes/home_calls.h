#ifndef GRADKV_SERVER_PROTOCOL_HOMES_HOME_CALLS_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_HOME_CALLS_H_

#include <memory>
#include <vector>

#include "server/protocol/errands.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/homes/turns.h"
#include "server/protocol/residuals.h"
#include "server/store/stored_key.h"

namespace gradkv {

// This host's calls on asynchronous keys and on tables, but for rounds: takes each to the homes
// that it concerns, and answers it when they have.
class HomeCalls {
 public:
  HomeCalls(Context& context, Errands& errands, const Directory& directory, Turns& turns,
            Residuals& residuals)
      : context_(context),
        errands_(errands),
        directory_(directory),
        turns_(turns),
        residuals_(residuals) {}

  // The call fits the key.
  void Begin(const CallPtr& call, std::shared_ptr<const StoredKey> key);

 private:
  struct Trip {
    CallPtr call;
    RoundId id;
    std::shared_ptr<const StoredKey> key;
  };

  void Download(const Trip& trip);
  void Push(const Trip& trip, const Buffer& input);
  void SendPush(const Trip& trip, absl::Cord data);
  void Pull(const Trip& trip);
  void ChangeRows(const Trip& trip);
  void PullRows(const Trip& trip);
  void MergeRows(const Trip& trip, const Buffer& output, const std::vector<Letter>& parts);
  void ExportRows(const Trip& trip);

  // One letter to each home. Answers the call with nothing but the outcome.
  void Ask(const Trip& trip, std::span<const HostId> homes, std::vector<Letter> letters);

  Context& context_;
  Errands& errands_;
  const Directory& directory_;
  Turns& turns_;
  Residuals& residuals_;
};

// The ids of a call on rows, with the rows if it has any.
RowList RowsOf(const Call& call, const TensorSpec& row);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_HOME_CALLS_H_
