#include "cli/drop.h"

#include <iostream>

#include "cli/text.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {

absl::Status Drop(const Endpoint& endpoint, const std::string& job) {
  GRADKV_RETURN_IF_ERROR(DropJob(endpoint, job));
  std::cout << "dropped job \"" << Printable(job) << "\"\n";
  return absl::OkStatus();
}

}  // namespace gradkv::cli
