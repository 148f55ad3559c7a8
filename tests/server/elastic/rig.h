#ifndef GRADKV_TESTS_SERVER_ELASTIC_RIG_H_
#define GRADKV_TESTS_SERVER_ELASTIC_RIG_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/server/elastic/cluster.h"

namespace gradkv::sim {

// Short forms for scripts. Host n has worker n, and the job has the key "w", which starts at 0 and
// has a chunk for each of three hosts.
class Rig {
 public:
  struct Deal {
    int64_t number = 0;
    std::multiset<int64_t> samples;
    std::vector<v1::Step> steps;
  };

  explicit Rig(Cluster::Options options) : cluster_(std::move(options)) {}

  Cluster& cluster() { return cluster_; }
  Session& worker(int host) { return *workers_.at(host); }

  Ticket Join(int host);
  Ticket Ask(int host, const std::string& name = "training");
  Ticket Push(int host, float value);
  Ticket Commit(int host, bool abandon = false);

  // The rest run the cluster.
  void Begin(int hosts, int min_workers = 1, const UpdateRule& rule = {.optimizer = Sgd{1}});
  Ticket Await(Ticket ticket, absl::Duration patience = kProgressTimeout / 2);
  void Settle();  // For less than any timeout.
  float Pull(int host);

  // Opens a step for exactly these workers. Until all are dealt in, the others commit empty ones.
  Deal Open(const std::vector<int>& hosts, const std::string& name = "training");

  // Returns the commits, which may be unanswered.
  std::vector<Ticket> PushAndCommit(const std::vector<int>& hosts, float value);

 private:
  Cluster cluster_;
  v1::Elastic elastic_;
  std::map<int, Session*> workers_;
  std::map<int, Ticket> asking_;
};

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_RIG_H_
