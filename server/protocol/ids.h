#ifndef GRADKV_SERVER_PROTOCOL_IDS_H_
#define GRADKV_SERVER_PROTOCOL_IDS_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradkv/v1/peer.pb.h"

namespace gradkv {

namespace peer = v1::peer;

enum class Rank : int32_t {};

// A daemon's place in a job's view.
enum class HostId : uint32_t {};

constexpr int32_t Number(Rank rank) { return static_cast<int32_t>(rank); }
constexpr uint32_t Number(HostId host) { return static_cast<uint32_t>(host); }

template <typename Sink>
void AbslStringify(Sink& sink, Rank rank) {
  sink.Append(absl::StrCat("rank ", Number(rank)));
}

// One exchange within a job. peer.Header explains the fields.
struct RoundId {
  static RoundId Of(const peer::Header& header) {
    return {header.space(), header.name(), header.generation(), header.round(), header.stage()};
  }

  // Stands for the key or collective as a whole, and sorts before all its rounds.
  RoundId Line() const { return {space, name, generation}; }
  RoundId SecondStage() const { return {space, name, generation, round, 1}; }

  auto operator<=>(const RoundId&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const RoundId& id) {
    return H::combine(std::move(state), id.space, id.name, id.generation, id.round, id.stage);
  }

  peer::Header::Space space = peer::Header::SPACE_JOB;
  std::string name;
  uint64_t generation = 0;
  uint64_t round = 0;
  uint32_t stage = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_IDS_H_
