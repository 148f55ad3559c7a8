#include "tests/server/elastic/rig.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace gradkv::sim {
namespace {

constexpr int kElements = 48;

}  // namespace

Ticket Rig::Join(int host) {
  cluster_.Start(host);
  asking_.erase(host);
  workers_[host] = &cluster_.Connect(host);
  return worker(host).Join(elastic_, 0, kProgressTimeout);
}

Ticket Rig::Ask(int host, const std::string& name) {
  Call call = MakeCall(Verb::kNextStep, name);
  call.next_step.set_name(name);
  v1::BatchPlan& plan = *call.next_step.mutable_plan();
  plan.set_size(1000);
  plan.set_global_batch(6);
  plan.set_tail(v1::BatchPlan::TAIL_EXACT);
  return asking_[host] = worker(host).Submit(std::move(call));
}

Ticket Rig::Push(int host, float value) {
  return worker(host).Submit(MakeCall(Verb::kPush, "w", kElements), Values(kElements, value));
}

Ticket Rig::Commit(int host, bool abandon) {
  Call call = MakeCall(Verb::kCommit);
  call.abandon = abandon;
  return worker(host).Submit(std::move(call));
}

void Rig::Begin(int hosts, int min_workers, const UpdateRule& rule) {
  elastic_.set_min_workers(min_workers);
  std::vector<Ticket> calls;
  calls.reserve(2 * hosts);
  for (int host = 0; host < hosts; ++host) calls.push_back(Join(host));
  Settle();
  for (int host = 0; host < hosts; ++host) {
    calls.push_back(worker(host).Submit(InitCall("w", kElements, rule), Values(kElements)));
  }
  Settle();
  EXPECT_THAT(calls, ::testing::Each(Succeeded()));
}

Ticket Rig::Await(Ticket ticket, absl::Duration patience) {
  cluster_.RunUntil([&ticket] { return ticket->done(); }, patience);
  return ticket;
}

void Rig::Settle() { cluster_.RunFor(absl::Milliseconds(400)); }

float Rig::Pull(int host) {
  const Ticket pull = Await(worker(host).Submit(MakeCall(Verb::kPull, "w")));
  EXPECT_THAT(pull, Succeeded());
  if (pull->values.empty()) return NAN;
  EXPECT_EQ(pull->values, Values(kElements, pull->values.front()));
  return pull->values.front();
}

Rig::Deal Rig::Open(const std::vector<int>& hosts, const std::string& name) {
  for (int tries = 0; tries < 4; ++tries) {
    for (const int host : hosts) {
      if (!asking_.contains(host) || asking_[host]->done()) Ask(host, name);
    }
    Settle();
    Deal deal;
    std::vector<int> dealt;
    for (const int host : hosts) {
      if (!asking_[host]->done()) continue;
      EXPECT_THAT(asking_[host], Succeeded());
      dealt.push_back(host);
      const v1::Step& step = deal.steps.emplace_back(asking_[host]->reply->step());
      deal.number = step.number();
      deal.samples.insert(step.batch().indices().begin(), step.batch().indices().end());
    }
    if (dealt == hosts && deal.steps.front().world_size() == std::ssize(hosts)) return deal;
    std::vector<Ticket> commits(dealt.size());
    std::ranges::transform(dealt, commits.begin(), [this](int host) { return Commit(host); });
    for (const Ticket& commit : commits) {
      EXPECT_TRUE(Await(commit)->done() && commit->reply->outcome().committed());
    }
  }
  ADD_FAILURE() << "no step opens for " << ::testing::PrintToString(hosts);
  return {.steps = std::vector<v1::Step>(hosts.size())};
}

std::vector<Ticket> Rig::PushAndCommit(const std::vector<int>& hosts, float value) {
  std::vector<Ticket> commits;
  commits.reserve(hosts.size());
  for (const int host : hosts) {
    Push(host, value);
    commits.push_back(Commit(host));
  }
  Settle();
  return commits;
}

}  // namespace gradkv::sim
