#include "server/exchange/fragments.h"

#include <cstddef>
#include <utility>

#include "server/io/stream.h"

namespace gradkv {
namespace {

using v1::peer::Message;

constexpr size_t kFragmentBytes = size_t{1} << 20;
constexpr size_t kFrameOverhead = 5;  // A tag and a length.

}  // namespace

bool NeedsFragments(const Message& message) {
  return message.ByteSizeLong() + kFrameOverhead > kMaxMessageBytes;
}

std::vector<Message> Fragments(const Message& message) {
  const absl::Cord whole = message.SerializeAsCord();
  std::vector<Message> fragments;
  for (size_t offset = 0; offset < whole.size(); offset += kFragmentBytes) {
    Message& fragment = fragments.emplace_back();
    fragment.set_data(whole.Subcord(offset, kFragmentBytes));
    fragment.mutable_fragment()->set_last(offset + kFragmentBytes >= whole.size());
  }
  return fragments;
}

absl::Status Reassembly::Apply(v1::peer::Frame& frame) {
  auto& messages = *frame.mutable_messages();
  for (auto message = messages.begin(); message != messages.end();) {
    if (message->has_fragment()) {
      received_.Append(message->data());
      if (!message->fragment().last()) {
        message = messages.erase(message);
        continue;
      }
      if (!message->ParseFromString(std::exchange(received_, {}))) {
        return absl::InvalidArgumentError("the fragments of a message do not add up to one");
      }
    }
    ++message;
  }
  return absl::OkStatus();
}

}  // namespace gradkv
