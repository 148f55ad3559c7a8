#include "client/gpu/driver.h"

#include <dlfcn.h>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

template <typename Function>
absl::Status Find(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver is too old: libcuda.so.1 has no ", symbol));
}

absl::StatusOr<Driver> Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("a tensor on a GPU needs the NVIDIA driver: ", dlerror()));
  }
  Driver driver;
  absl::Status status;
#define GRADKV_QUOTE(symbol) #symbol
#define GRADKV_FIND(name) status.Update(Find(library, GRADKV_QUOTE(name), driver.name));
  GRADKV_DRIVER_CALLS(GRADKV_FIND)
  GRADKV_RETURN_IF_ERROR(status);
  GRADKV_RETURN_IF_ERROR(driver.Check("start CUDA", driver.cuInit(0)));
  return driver;
}

}  // namespace

absl::StatusOr<const Driver*> Driver::Get() {
  static const absl::NoDestructor<absl::StatusOr<Driver>> driver(Load());
  GRADKV_RETURN_IF_ERROR(driver->status());
  return &**driver;
}

absl::Status Driver::Check(std::string_view what, CUresult result) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot ", what, ": ", absl::NullSafeStringView(text), " (CUDA error ",
                       static_cast<int>(result), ")")};
}

}  // namespace gradkv::client
