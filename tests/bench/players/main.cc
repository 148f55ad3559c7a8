// Usage: player FOLDER gradkv all_reduce|push_pull at_once|in_turn empty|ordinary
//        player FOLDER loop
//        player FOLDER grpc drop|keep|round_trips

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "tests/bench/players/player.h"

namespace gradkv::bench {
namespace {

std::unique_ptr<Player> NewPlayer(const Seat& seat, const std::vector<std::string>& words) {
  if (words.at(0) == "loop") return NewPlainLoop(seat);
  if (words[0] == "grpc") {
    const std::map<std::string, Swap> swaps = {
        {"drop", Swap::kDrop}, {"keep", Swap::kKeep}, {"round_trips", Swap::kRoundTrips}};
    return NewBareGrpc(seat, swaps.at(words.at(1)));
  }
  CHECK_EQ(words[0], "gradkv");
  return NewGradkvPlayer(seat, {.keys = words.at(1) == "push_pull",
                                .at_once = words.at(2) == "at_once",
                                .shared = words.at(3) == "empty"});
}

}  // namespace
}  // namespace gradkv::bench

int main(int argc, char** argv) {
  CHECK_GT(argc, 2);
  const gradkv::bench::Seat seat(argv[1]);
  Play(seat, *gradkv::bench::NewPlayer(seat, {argv + 2, argv + argc}));
}
