#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_EXCHANGE_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_EXCHANGE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>

#include "server/protocol/elastic/cutoffs.h"
#include "server/protocol/elastic/step_sums.h"
#include "server/protocol/elastic/step_update.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// Reduces one step's pushes among the hosts, and keeps the results aside. A host begins when its
// workers have all ended their part. It tells the others which keys those pushed, and joins the
// rounds of the others' keys with weight 0.
class StepExchange {
 public:
  StepExchange(ProtocolCore& core, StepSums& sums) : core_(core), sums_(sums) {}

  void Begin(const std::map<std::string, Optimizer>& optimizers);
  bool begun() const { return begun_; }

  void OnPushed(HostId from, const peer::Pushed& pushed);
  void OnRows(const Errands::Request& request);
  Cutoffs& cutoffs() { return cutoffs_; }

  bool complete() const;  // This host holds all the step's results.
  StagedStep Take();      // Needs complete().

 private:
  void Join(const std::string& name);
  void SendRows(const std::string& name, const StoredKey& key);
  absl::Status Note(const peer::Pushed& pushed);
  bool all_pushed() const;
  void SumUpForSpokes();

  ProtocolCore& core_;
  Context& context_ = core_.context;
  const Directory& directory_ = core_.keys.site().directory;
  StepSums& sums_;
  Cutoffs cutoffs_{core_};

  bool begun_ = false;
  std::map<HostId, peer::Pushed> pushed_;  // On a spoke, only the hub's, which is for all.
  StagedStep staged_;
  size_t rounds_open_ = 0;

  // By table, placement and sender.
  std::map<std::tuple<std::string, uint32_t, HostId>, ScaledRows> rows_;
  size_t table_pushes_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_EXCHANGE_H_
