#ifndef GRADKV_SERVER_PROTOCOL_SURVEY_H_
#define GRADKV_SERVER_PROTOCOL_SURVEY_H_

#include <cstdint>
#include <map>
#include <set>

#include "absl/time/time.h"
#include "server/protocol/context.h"
#include "server/protocol/keys.h"

namespace gradkv {

// Finds out who is waiting for whom. It asks the other hosts what the Watchdog would, but nothing
// follows from their answers.
class Survey {
 public:
  Survey(Context& context, const Keys& keys) : context_(context), keys_(keys) {}

  // Forgets the one before.
  void Begin(absl::Time now);

  // False if the answer is to somebody else's inquiry.
  bool OnAbsentees(HostId from, const peer::Absentees& answer);

  bool complete() const;
  google::protobuf::RepeatedPtrField<v1::Wait> Findings() const;  // The longest first.

 private:
  struct Question {
    v1::Wait wait;
    std::set<HostId> unanswered;
  };

  void Ask(const Call& call, Question& question, uint64_t serial);
  void AddAbsentee(Rank rank, v1::Wait& wait) const;

  // The watchdog's serials are the ids of calls, which stay below this.
  static constexpr uint64_t kFirstSerial = uint64_t{1} << 63;

  Context& context_;
  const Keys& keys_;
  std::map<uint64_t, Question> questions_;  // By serial.
  uint64_t next_serial_ = kFirstSerial;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_SURVEY_H_
