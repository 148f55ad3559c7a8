#ifndef GRADKV_TESTS_SOAK_MODEL_H_
#define GRADKV_TESTS_SOAK_MODEL_H_

#include "client/client.h"

namespace gradkv::soak {

// A linear regression with an embedding, trained by Adam. It is in float64 and has noisy labels, so
// that rounding errors stay small and never grow.
class Regression {
 public:
  explicit Regression(Client& kv);

  void Train(const Step& step);

  // "weights", "embedding", and "trail", which is the sum of the weights over all steps. Training
  // would soon make up for a lost update or a reset optimizer, but the trail keeps it.
  void ReportState();

 private:
  Client& kv_;
};

}  // namespace gradkv::soak

#endif  // GRADKV_TESTS_SOAK_MODEL_H_
