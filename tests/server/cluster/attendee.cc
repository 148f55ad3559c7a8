// attendee URLS CLUSTER LIVENESS_SECONDS DAEMON
//
// One daemon's etcd membership, for a test to drive. Messages are in JSON. It reads lines of
// "swap RECORD" and "update DAEMON", writes "state STATE", "error TEXT" and "done", and leaves when
// its input ends.

#include <google/protobuf/util/json_util.h>

#include <iostream>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "server/cluster/etcd/etcd_membership.h"

namespace gradkv {
namespace {

template <typename Message>
Message FromJson(const std::string& json) {
  Message message;
  CHECK_OK(google::protobuf::util::JsonStringToMessage(json, &message));
  return message;
}

void Say(const std::string& line) { std::cout << line << '\n' << std::flush; }

void SayNews(const absl::StatusOr<peer::ClusterState>& state) {
  if (!state.ok()) return Say("error " + std::string(state.status().message()));
  std::string json;
  CHECK_OK(google::protobuf::util::MessageToJsonString(*state, &json));
  Say("state " + json);
}

void Obey(Membership& membership, const std::string& verb, const std::string& json) {
  if (verb == "update") return membership.Update(FromJson<v1::DaemonInfo>(json));
  membership.CompareAndSwap(FromJson<peer::JobRecord>(json), [] { Say("done"); });
}

void Attend(const EtcdConfig& config, absl::Duration liveness, const std::string& self) {
  ThreadPool pool(1);
  EventLoop loop(pool);
  const auto membership = NewEtcdMembership(loop, config, liveness);
  loop.Run([&] { membership->Join(FromJson<v1::DaemonInfo>(self), SayNews); });
  std::cin.tie(nullptr);
  for (std::string verb, json; std::cin >> verb && std::getline(std::cin, json);) {
    loop.Run([&membership, verb, json] { Obey(*membership, verb, json); });
  }
  loop.Run([&] { membership->Leave(); });
  loop.Stop();
}

}  // namespace
}  // namespace gradkv

int main(int argc, char** argv) {
  CHECK_EQ(argc, 5);
  gradkv::Attend({.urls = gradkv::EtcdUrl::ParseList(argv[1]).value(), .cluster = argv[2]},
                 absl::Seconds(std::stod(argv[3])), argv[4]);
}
