#ifndef GRADKV_SERVER_STORE_FIELDS_H_
#define GRADKV_SERVER_STORE_FIELDS_H_

#include <map>
#include <string>

#include "absl/strings/cord.h"
#include "tensor/spec.h"

namespace gradkv {

struct Field {
  TensorSpec spec;
  absl::Cord data;  // spec.bytes() of them.
};

// Stored state on its way to or from a checkpoint, by names such as "value" and "exp_avg".
using Fields = std::map<std::string, Field, std::less<>>;

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_FIELDS_H_
