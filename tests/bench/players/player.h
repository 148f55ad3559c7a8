#ifndef GRADKV_TESTS_BENCH_PLAYERS_PLAYER_H_
#define GRADKV_TESTS_BENCH_PLAYERS_PLAYER_H_

// One process of a contestant. tests/bench/comparison/team.py says what it is given and asked.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensor/spec.h"

namespace gradkv::bench {

// Random numbers, which tensors repeat from a place that the turn's seed chooses.
class Pool {
 public:
  explicit Pool(std::vector<float> numbers) : numbers_(std::move(numbers)) {}

  void Fill(std::span<float> values, uint64_t seed) const;
  bool Matches(std::span<const float> values, uint64_t seed) const;

 private:
  std::vector<float> numbers_;
};

struct Seat {
  explicit Seat(std::string its_folder);

  Pool PoolOf(int some_rank) const;
  Pool PoolOfSum() const;

  std::string folder;
  int rank;
  int world_size;
  std::vector<Shape> shapes;
  size_t elements = 0;  // Of all the shapes.
};

class Player {
 public:
  virtual ~Player() = default;
  virtual void Prepare(uint64_t seed) = 0;
  virtual void Run() = 0;
  virtual bool Check(uint64_t seed) = 0;
};

// Answers the driver until it hangs up.
void Play(const Seat& seat, Player& player);

struct Calls {
  bool keys;     // PushPull, in place of AllReduce.
  bool at_once;  // Each shape has its own name, and all overlap. Else one name serves each in turn.
  bool shared;   // In an Empty() buffer.
};
std::unique_ptr<Player> NewGradkvPlayer(const Seat& seat, Calls calls);

// Sums the tensors of four ranks in one process, on two threads.
std::unique_ptr<Player> NewPlainLoop(const Seat& seat);

// Two processes swap their tensors.
enum class Swap {
  kDrop,        // Both ways at once. What arrives is only counted.
  kKeep,        // The same, but it is copied into place.
  kRoundTrips,  // Rank 1 answers each of the shapes with its own, before rank 0 sends the next.
};
std::unique_ptr<Player> NewBareGrpc(const Seat& seat, Swap swap);

}  // namespace gradkv::bench

#endif  // GRADKV_TESTS_BENCH_PLAYERS_PLAYER_H_
