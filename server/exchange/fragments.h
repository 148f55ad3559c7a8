#ifndef GRADKV_SERVER_EXCHANGE_FRAGMENTS_H_
#define GRADKV_SERVER_EXCHANGE_FRAGMENTS_H_

// A message that a daemon would refuse for its size, such as a step's list of very many keys,
// crosses a link in fragments.

#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "gradkv/v1/peer.pb.h"

namespace gradkv {

bool NeedsFragments(const v1::peer::Message& message);

// They have no priority, and so keep their order on a link.
std::vector<v1::peer::Message> Fragments(const v1::peer::Message& message);

// The receiving end of one link.
class Reassembly {
 public:
  // Takes the fragments out of the frame, and puts each whole message in place of its last.
  absl::Status Apply(v1::peer::Frame& frame);

 private:
  absl::Cord received_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_EXCHANGE_FRAGMENTS_H_
