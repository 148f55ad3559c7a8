#ifndef GRADKV_TESTS_SERVER_ELASTIC_COPIES_H_
#define GRADKV_TESTS_SERVER_ELASTIC_COPIES_H_

// A look into one daemon's store, past the protocol.

#include <map>
#include <string>

#include "server/store/stored_key.h"
#include "tests/server/calls.h"

namespace gradkv::sim {

struct Copy {
  Values values;
  std::string bits;  // With the optimizer and its state.
};

// By the name of a dense key, or for a table's shard that has rows, "NAME/SHARD". Of a table, only
// the shards of `ids`.
std::map<std::string, Copy> CopiesIn(const Store& store, Mode mode, const Ids& ids);

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_COPIES_H_
