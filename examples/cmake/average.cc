// Each worker pushes its rank and the square of it, and gets back their means over all workers.
//
//   gradkv launch --hosts 2 --workers 2 -- ./average

#include <array>
#include <iostream>

#include "client/client.h"
#include "tensor/status_macros.h"

namespace {

absl::Status Average() {
  GRADKV_ASSIGN_OR_RETURN(auto kv, gradkv::Client::Connect());
  std::array<float, 2> means = {0, 0};
  GRADKV_RETURN_IF_ERROR(kv->Init("moments", means, {.reduce = gradkv::Reduce::kMean}));

  const auto rank = static_cast<float>(kv->rank());
  std::array<float, 2> own = {rank, rank * rank};
  GRADKV_RETURN_IF_ERROR(kv->PushPull("moments", own, means).Wait());
  std::cout << "rank " << kv->rank() << ": mean " << means[0] << ", mean square " << means[1]
            << "\n";
  return kv->Close();
}

}  // namespace

int main() {
  const absl::Status status = Average();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
