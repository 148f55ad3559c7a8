// The C++ side of clients.py: worker ROLE [UID]. All other settings come from the environment.

#include <unistd.h>

#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "client/client.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

absl::StatusOr<float> Work(std::string_view role) {
  GRADKV_ASSIGN_OR_RETURN(auto kv, Client::Connect({.reader = role == "reader" || role == "writer",
                                                    .elastic = role == "elastic"}));
  std::vector<float> x(400'000, static_cast<float>(kv->rank() + 1));
  if (role == "worker") {
    GRADKV_RETURN_IF_ERROR(kv->Init("w", x));
    GRADKV_RETURN_IF_ERROR(kv->PushPull("w", x, x).Wait());
  } else if (role == "reader") {
    GRADKV_RETURN_IF_ERROR(kv->Pull("w", x).Wait());
  } else if (role == "writer") {
    GRADKV_RETURN_IF_ERROR(kv->Push("w", x).Wait());
  }
  GRADKV_RETURN_IF_ERROR(kv->Close());
  return x.back();
}

}  // namespace
}  // namespace gradkv

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty() || (arguments.size() > 1 && setuid(std::stoi(arguments[1])) != 0)) return 2;
  const absl::StatusOr<float> result = gradkv::Work(arguments[0]);
  if (result.ok()) {
    std::cout << "OK: " << *result;
  } else {
    std::cout << absl::StatusCodeToString(result.status().code()) << ": "
              << result.status().message();
  }
  return 0;
}
