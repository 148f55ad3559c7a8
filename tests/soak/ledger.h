#ifndef GRADKV_TESTS_SOAK_LEDGER_H_
#define GRADKV_TESTS_SOAK_LEDGER_H_

#include <cstdint>

#include "client/client.h"

namespace gradkv::soak {

// Keys and tables that only count, for the audit. Like a gradient, a count is pushed negated.
class Ledger {
 public:
  // Each worker process of the run has its own `id`, below `ids`.
  Ledger(Client& kv, int64_t samples, int64_t id, int64_t ids);

  // In a step. "visits" has each sample's count, and then the sum of its steps' numbers from 1. The
  // table "epochs" has each sample's count in each epoch.
  void CountSamples(const Step& step);

  // Between steps. Adds 1 to this worker's place in the asynchronous key "counter" and table
  // "counter_rows".
  void CountAsynchronously();

  int64_t FinishedEpochs();
  void ReportState();

 private:
  int64_t RowsPerEpoch() const;

  Client& kv_;
  int64_t samples_;
  int64_t id_;
  int64_t ids_;
};

}  // namespace gradkv::soak

#endif  // GRADKV_TESTS_SOAK_LEDGER_H_
