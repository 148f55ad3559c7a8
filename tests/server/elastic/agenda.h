#ifndef GRADKV_TESTS_SERVER_ELASTIC_AGENDA_H_
#define GRADKV_TESTS_SERVER_ELASTIC_AGENDA_H_

#include <cstdint>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"

namespace gradkv::sim {

using Event = absl::AnyInvocable<void() &&>;

// Virtual time, and the only source of chance.
class Agenda {
 public:
  static constexpr absl::Time kStart = absl::FromUnixSeconds(3600);

  explicit Agenda(uint64_t seed) : random_(seed) {}

  absl::Time now() const { return now_; }
  uint64_t events_run() const { return events_run_; }

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  bool OneIn(uint64_t n) { return Below(n) == 0; }
  absl::Duration UpTo(absl::Duration most) { return most * Below(1000) / 1000; }

  // Spread over three orders of magnitude, so that one event can overtake a long chain of others.
  absl::Duration Latency();

  // With this, some latencies are as long as a good part of the liveness timeout.
  void set_rough(bool rough) { rough_ = rough; }
  bool rough() const { return rough_; }

  void After(absl::Duration delay, Event event) { events_.emplace(now_ + delay, std::move(event)); }
  void Soon(Event event) { After(Latency(), std::move(event)); }

  // Runs the next event. If none is due by then, moves the time to `limit` and returns false.
  bool Step(absl::Time limit);

  void Clear() { events_.clear(); }

 private:
  std::mt19937_64 random_;
  bool rough_ = false;
  absl::Time now_ = kStart;
  uint64_t events_run_ = 0;
  std::multimap<absl::Time, Event> events_;
};

// Runs events unless it is dead. While it is frozen they pile up, and then come in any order.
class Process {
 public:
  explicit Process(Agenda& agenda) : agenda_(agenda) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  bool dead() const { return dead_; }
  bool running() const { return !dead_ && !frozen_; }

  void After(absl::Duration delay, Event event);
  void Soon(Event event) { After(agenda_.Latency(), std::move(event)); }

  void SetFrozen(bool frozen);
  void Kill();

 private:
  Agenda& agenda_;
  bool dead_ = false;
  bool frozen_ = false;
  std::vector<Event> backlog_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_AGENDA_H_
