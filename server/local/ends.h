#ifndef GRADKV_SERVER_LOCAL_ENDS_H_
#define GRADKV_SERVER_LOCAL_ENDS_H_

// The inputs and outputs of a pass are its ends.

#include <set>

#include "server/local/local_pass.h"

namespace gradkv {

template <typename Pass, typename Visit>
void ForEachEnd(Pass& pass, Visit visit) {
  for (auto& input : pass.inputs) visit(input);
  for (auto& output : pass.outputs) visit(output);
}

inline std::set<int> GpusOf(const LocalPass& pass) {
  std::set<int> gpus;
  ForEachEnd(pass, [&](const auto& end) {
    if (end.gpu) gpus.insert(*end.gpu);
  });
  return gpus;
}

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_ENDS_H_
