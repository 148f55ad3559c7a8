// Random programs on random layouts, under random schedules, against a naive model.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tests/server/simulation.h"

namespace gradkv {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Values = std::vector<float>;

constexpr double kLearningRate = 0.25;

// One worker's call, and what the model says it returns.
struct Step {
  Verb verb;
  std::string name;
  std::optional<int64_t> size;
  Values input;
  double weight = 1;
  UpdateRule rule;
  int root = 0;
  Values expected;
  absl::StatusCode code = absl::StatusCode::kOk;
  int agreement = -1;  // Steps with the same number must return the same bits.
};

// A worker makes a phase's calls in any order, and waits for them before its next phase. Nothing
// else keeps the workers together.
using Phase = std::vector<Step>;

struct Key {
  Values value;
  UpdateRule rule;
};

class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {
    MakeLayout();
    for (int phase = 0; phase < 8 && !present_.empty(); ++phase) AddPhase();
    for (std::vector<Phase>& phases : scripts) phases.push_back({{.verb = Verb::kClose}});
  }

  Simulation::Options layout;
  std::vector<std::vector<Phase>> scripts;  // By rank.
  std::map<std::string, Key> keys;

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  Values RandomValues(size_t size) {
    Values values(size);
    for (float& value : values) value = static_cast<float>(Below(2001) - 1000) / 77;
    return values;
  }

  void MakeLayout() {
    const int hosts = 1 + Below(Below(4) == 0 ? 7 : 4);  // More than four have a hub.
    std::vector<int> ranks(hosts + Below(5));
    std::iota(ranks.begin(), ranks.end(), 0);
    present_ = {ranks.begin(), ranks.end()};
    scripts.resize(ranks.size());
    std::ranges::shuffle(ranks, random_);
    layout.ranks.resize(hosts);
    for (int i = 0; i < std::ssize(ranks); ++i) {
      layout.ranks[i < hosts ? i : Below(hosts)].push_back(ranks[i]);
    }
    for (std::vector<int>& host : layout.ranks) std::ranges::sort(host);
    std::ranges::sort(layout.ranks);
    std::vector<double> speeds(hosts);
    for (double& speed : speeds) speed = 1 + Below(3);
    const std::vector<double> helpers(hosts > 2 ? Below(3) : 0, 2);
    layout.shares = OwnerShares(speeds, helpers);
    layout.ranks.resize(layout.shares.size());
    layout.chunk_bytes = size_t{8} << Below(4);
  }

  void AddPhase() {
    for (const int rank : present_) scripts[rank].emplace_back();
    for (const std::string name : {"a", "b", "c"}) {
      if (!keys.contains(name)) {
        AddInit(name);
      } else if (const int choice = Below(8); choice < 5) {
        AddPush(name);
      } else if (choice == 5) {
        AddToAll({.verb = Verb::kPull, .name = name, .expected = keys[name].value});
      } else if (choice == 6) {
        keys.erase(name);
        AddToAll({.verb = Verb::kDelete, .name = name});
      }
    }
    for (const std::string name : {"a", "x"}) {
      switch (Below(6)) {
        case 0:
          AddToAll({.verb = Verb::kBarrier, .name = name});
          break;
        case 1:
          AddRooted(Verb::kBroadcast, name);
          break;
        case 2:
          AddRooted(Verb::kGather, name);
          break;
        default:
          AddAllReduce(name);
      }
    }
    std::erase_if(present_, [this](int rank) {
      if (Below(12) > 0) return false;
      scripts[rank].push_back({{.verb = Verb::kLeave}});
      return true;
    });
  }

  void AddToAll(const Step& step) {
    for (const int rank : present_) scripts[rank].back().push_back(step);
  }

  // Fills in every present worker's newest step.
  void ForEachNewest(const auto& edit) {
    for (const int rank : present_) edit(rank, scripts[rank].back().back());
  }

  void AddInit(const std::string& name) {
    Key& key = keys[name];
    key.rule.reduce = Below(2) == 0 ? Reduce::kSum : Reduce::kMean;
    if (Below(2) == 0) key.rule.optimizer = Sgd{kLearningRate};
    const int size = Below(30);
    AddToAll({.verb = Verb::kInit, .name = name, .size = size, .rule = key.rule});
    ForEachNewest([&](int rank, Step& step) {
      step.input = RandomValues(size);
      if (rank == *present_.begin()) key.value = step.input;
    });
  }

  // Gives the newest steps inputs and weights. Nothing if all the weights are 0.
  std::optional<Values> Reduction(size_t size, Reduce reduce) {
    std::vector<double> sum(size);
    double total = 0;
    ForEachNewest([&](int /*rank*/, Step& step) {
      step.weight = Below(4);
      step.input = step.weight > 0 ? RandomValues(size)
                                   : Values(size, std::numeric_limits<float>::quiet_NaN());
      total += step.weight;
      for (size_t i = 0; i < size && step.weight > 0; ++i) {
        sum[i] += step.input[i] * (reduce == Reduce::kMean ? step.weight : 1);
      }
    });
    if (total == 0) return std::nullopt;
    for (double& value : sum) value /= reduce == Reduce::kMean ? total : 1;
    return Values(sum.begin(), sum.end());
  }

  void AddPush(const std::string& name) {
    Key& key = keys[name];
    AddToAll({.verb = Verb::kPush, .name = name, .size = key.value.size()});
    if (const std::optional<Values> result = Reduction(key.value.size(), key.rule.reduce)) {
      for (size_t i = 0; i < result->size(); ++i) {
        key.value[i] = key.rule.optimizer
                           ? static_cast<float>(key.value[i] - kLearningRate * (*result)[i])
                           : (*result)[i];
      }
    }
    ++agreements_;
    ForEachNewest([&](int /*rank*/, Step& step) {
      if (Below(2) == 0) return;
      step.verb = Verb::kPushPull;
      step.expected = key.value;
      step.agreement = agreements_;
    });
  }

  void AddAllReduce(const std::string& name) {
    const int size = Below(30);
    const Reduce reduce = Below(2) == 0 ? Reduce::kSum : Reduce::kMean;
    AddToAll({.verb = Verb::kAllReduce,
              .name = name,
              .size = size,
              .rule = {reduce},
              .agreement = ++agreements_});
    const Values result = Reduction(size, reduce).value_or(Values(size));
    ForEachNewest([&](int /*rank*/, Step& step) { step.expected = result; });
  }

  void AddRooted(Verb verb, const std::string& name) {
    const int root = Below(static_cast<int>(scripts.size()));
    AddToAll({.verb = verb, .name = name, .root = root});
    Values result;
    ForEachNewest([&](int rank, Step& step) {
      if (verb == Verb::kBroadcast && rank != root) return;
      step.input = RandomValues(Below(20));
      step.size = step.input.size();
      result.insert(result.end(), step.input.begin(), step.input.end());
    });
    ForEachNewest([&](int rank, Step& step) {
      if (!present_.contains(root)) {
        step.code = absl::StatusCode::kFailedPrecondition;
      } else if (verb == Verb::kBroadcast || rank == root) {
        step.expected = result;
      }
    });
  }

  std::mt19937_64 random_;
  std::set<int> present_;
  int agreements_ = 0;
};

// Plays a program, and remembers what each step returned.
class Performance {
 public:
  Performance(const Program& program, uint64_t seed)
      : simulation([&] {
          Simulation::Options options = program.layout;
          options.seed = seed;
          return options;
        }()),
        program_(program),
        random_(seed),
        workers_(program.scripts.size()) {}

  // False once nothing more can happen.
  bool Step() {
    const int rank = static_cast<int>(random_() % workers_.size());
    if (random_() % 4 == 0 && StepWorker(rank)) return true;
    if (simulation.Step()) return true;
    for (int other = 0; other < std::ssize(workers_); ++other) {
      if (StepWorker(other)) return true;
    }
    return false;
  }

  void Run() {
    while (Step()) {
    }
  }

  void Stop(int rank) { workers_[rank].stopped = true; }

  Simulation simulation;
  std::map<const gradkv::Step*, Ticket> tickets;

 private:
  struct Worker {
    size_t phases_begun = 0;
    std::vector<const gradkv::Step*> unsent;
    std::vector<Ticket> sent;
    bool stopped = false;
  };

  bool StepWorker(int rank) {
    Worker& worker = workers_[rank];
    if (worker.stopped) return false;
    if (worker.unsent.empty()) {
      if (!std::ranges::all_of(worker.sent, &Outcome::done) ||
          worker.phases_begun == program_.scripts[rank].size()) {
        return false;
      }
      for (const auto& step : program_.scripts[rank][worker.phases_begun++]) {
        worker.unsent.push_back(&step);
      }
      std::ranges::shuffle(worker.unsent, random_);
      return true;
    }
    const gradkv::Step& step = *worker.unsent.back();
    worker.unsent.pop_back();
    Call call = MakeCall(step.verb, step.name, step.size);
    call.weight = step.weight;
    call.rule = step.rule;
    call.root = Rank{step.root};
    tickets[&step] = worker.sent.emplace_back(simulation.Submit(rank, std::move(call), step.input));
    return true;
  }

  const Program& program_;
  std::mt19937_64 random_;
  std::vector<Worker> workers_;
};

void ExpectAsModelled(const Step& step, const Outcome& outcome) {
  SCOPED_TRACE(absl::StrCat(Name(step.verb), " ", step.name));
  ASSERT_EQ(outcome.status().code(), step.code) << outcome.status();
  EXPECT_THAT(outcome.values, Pointwise(FloatNear(1e-3), step.expected));
}

void ExpectReplicas(const Program& program, Simulation& simulation) {
  for (int host = 0; host < std::ssize(program.layout.ranks); ++host) {
    EXPECT_TRUE(simulation.protocol(host).over());
    EXPECT_EQ(simulation.protocol(host).failure(), absl::OkStatus());
    if (program.layout.ranks[host].empty()) continue;
    EXPECT_EQ(simulation.store(host).size(), program.keys.size());
    for (const auto& [name, key] : program.keys) {
      const Values replica = simulation.Read(host, MakeCall(Verb::kPull, name))->values;
      EXPECT_THAT(replica, Pointwise(FloatNear(1e-3), key.value));
      EXPECT_EQ(replica, simulation.Read(0, MakeCall(Verb::kPull, name))->values);
    }
  }
}

TEST(RandomSchedules, EveryScheduleGivesTheModelsResultsAndTheSameBits) {
  for (uint64_t seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    const Program program(seed);
    std::map<int, Values> agreed;
    for (uint64_t schedule = 0; schedule < 3; ++schedule) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", schedule ", schedule));
      Performance performance(program, seed * 3 + schedule);
      performance.Run();
      for (const auto& [step, ticket] : performance.tickets) {
        ExpectAsModelled(*step, *ticket);
        if (step->agreement < 0) continue;
        EXPECT_EQ(agreed.try_emplace(step->agreement, ticket->values).first->second,
                  ticket->values);
      }
      ExpectReplicas(program, performance.simulation);
    }
  }
}

TEST(RandomSchedules, AfterACrashEveryCallIsRightOrNamesTheLostRank) {
  int failed_calls = 0;
  for (uint64_t seed = 0; seed < 2000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const Program program(seed);
    Performance performance(program, seed);
    std::mt19937_64 random(seed);
    for (uint64_t steps = random() % 1500; steps > 0; --steps) performance.Step();

    const int victim = static_cast<int>(random() % program.scripts.size());
    const int dead_host = seed % 2 == 0 ? performance.simulation.HostOf(victim) : -1;
    std::set<int> dead = {victim};
    if (dead_host >= 0) {
      dead.insert(program.layout.ranks[dead_host].begin(), program.layout.ranks[dead_host].end());
      performance.simulation.KillHost(dead_host);
    } else {
      performance.simulation.KillWorker(victim);
    }
    for (const int rank : dead) performance.Stop(rank);
    performance.Run();

    for (int rank = 0; rank < std::ssize(program.scripts); ++rank) {
      if (dead.contains(rank)) continue;
      for (const Phase& phase : program.scripts[rank]) {
        for (const Step& step : phase) {
          ASSERT_TRUE(performance.tickets.contains(&step)) << "rank " << rank << " hangs";
          const Outcome& outcome = *performance.tickets[&step];
          if (!absl::IsUnavailable(outcome.status())) {
            ExpectAsModelled(step, outcome);
            continue;
          }
          ++failed_calls;
          EXPECT_THAT(outcome.status().message(), HasSubstr(absl::StrCat("rank ", victim)));
          EXPECT_THAT(outcome.status().message(), HasSubstr(step.name));
        }
      }
    }
    for (int host = 0; host < std::ssize(program.layout.ranks); ++host) {
      EXPECT_TRUE(host == dead_host || performance.simulation.protocol(host).over());
    }
  }
  EXPECT_GT(failed_calls, 1000);
}

}  // namespace
}  // namespace gradkv
