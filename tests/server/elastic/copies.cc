#include "tests/server/elastic/copies.h"

#include "absl/strings/str_cat.h"

namespace gradkv::sim {
namespace {

Copy CopyOf(const Fields& fields, std::string bits) {
  for (const auto& [name, field] : fields) absl::StrAppend(&bits, name, std::string(field.data));
  return {ToValues(fields.at("value").data), std::move(bits)};
}

}  // namespace

std::map<std::string, Copy> CopiesIn(const Store& store, Mode mode, const Ids& ids) {
  std::map<std::string, Copy> copies;
  for (const auto& [name, key] : store) {
    if (key->rule().mode != mode) continue;
    if (key->value() != nullptr) {
      copies[name] = CopyOf(key->value()->Export(), key->ToRecord().SerializeAsString());
    }
    if (key->table() == nullptr) continue;
    for (const int64_t id : ids) {
      Copy copy = CopyOf(key->table()->Export(ShardOf(id), /*state=*/true), "");
      if (!copy.values.empty()) copies[absl::StrCat(name, "/", ShardOf(id))] = std::move(copy);
    }
  }
  return copies;
}

}  // namespace gradkv::sim
