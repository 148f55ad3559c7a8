#ifndef GRADKV_SERVER_PROTOCOL_GROUPS_H_
#define GRADKV_SERVER_PROTOCOL_GROUPS_H_

#include <map>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/store/stored_key.h"

namespace gradkv {

// Holds back the updates of a group's keys until all have their gradients. Every replica has the
// same gradients, and so comes to the same verdict without a message.
class Groups {
 public:
  struct Verdict {
    double norm;
    bool skipped;
    double clip;  // The factor for every gradient.
  };
  using Resume = absl::AnyInvocable<void(const Verdict&) &&>;

  // `squares` is of all the group's gradients, each after its key's grad_scale.
  static Verdict Judge(const Group& group, double squares);

  // `resume` runs when the group's last key is staged, perhaps before this returns.
  void Stage(const std::string& name, const StoredKey& key, double sum_of_squares, Resume resume);

  bool IsStaged(const std::string& name, const StoredKey& key) const;

 private:
  struct Staged {
    double sum_of_squares;
    Resume resume;
  };

  std::map<std::string, std::map<std::string, Staged>> staged_;  // By group and key.
};

// Checks that the keys which name one group describe it alike, and are not too many.
class GroupCensus {
 public:
  absl::Status Count(const UpdateRule& rule);

 private:
  std::map<std::string, std::pair<Group, int64_t>> groups_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_GROUPS_H_
