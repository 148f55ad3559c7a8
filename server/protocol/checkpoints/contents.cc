#include "server/protocol/checkpoints/contents.h"

#include <set>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "server/protocol/groups.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

using checkpoint::Entry;
using EntryId = std::tuple<std::string, Entry::Kind, uint32_t>;

EntryId IdOf(const Entry& entry) { return {entry.name(), entry.kind(), entry.index()}; }

absl::Status Damaged(const std::string& key, std::string_view why) {
  return absl::DataLossError(absl::StrCat("manifest.json is wrong about ", Quote(key), ": ", why));
}

// Each key's entries are in the files exactly once, and no others.
absl::Status CheckEntries(const checkpoint::Manifest& saved) {
  std::set<std::string> names;
  std::set<EntryId> wanted;
  for (const checkpoint::Key& key : saved.keys()) {
    const absl::StatusOr<KeyDefinition> definition = KeyDefinition::Parse(key);
    if (!definition.ok()) return Damaged(key.key(), definition.status().message());
    if (!names.insert(key.key()).second) return Damaged(key.key(), "it is there twice");
    for (const Entry& entry : EntriesOf(key.key(), *definition)) wanted.insert(IdOf(entry));
  }
  for (const checkpoint::File& file : saved.files()) {
    for (const Entry& entry : file.entries()) {
      if (entry.kind() == Entry::KIND_WORKER_STATE) continue;
      const bool fits =
          IsResiduals(entry)
              ? entry.index() < static_cast<uint32_t>(saved.layout().hosts_size()) &&
                    (entry.kind() != Entry::KIND_KEY_RESIDUALS || names.contains(entry.name()))
              : wanted.erase(IdOf(entry)) > 0;
      if (!fits) return Damaged(entry.name(), "it has an entry too many");
    }
  }
  if (wanted.empty()) return absl::OkStatus();
  return Damaged(std::get<std::string>(*wanted.begin()), "no file has its tensors");
}

}  // namespace

checkpoint::Layout LayoutOf(const View& view) {
  checkpoint::Layout layout;
  layout.set_chunk_bytes(view.proto().chunk_bytes());
  for (const HostId id : view.hosts()) {
    checkpoint::Layout::Host& host = *layout.add_hosts();
    host.set_share(view.host(id).share());
    for (const Rank rank : view.RanksOn(id)) host.add_ranks(Number(rank));
  }
  return layout;
}

std::vector<Entry> EntriesOf(const std::string& name, const KeyDefinition& key) {
  std::vector<Entry> entries(key.table ? kShards : 1);
  for (uint32_t index = 0; index < entries.size(); ++index) {
    entries[index].set_kind(key.table ? Entry::KIND_ROWS : Entry::KIND_VALUE);
    entries[index].set_name(name);
    entries[index].set_index(index);
  }
  return entries;
}

Entry WorkerStateEntry() {
  Entry entry;
  entry.set_kind(Entry::KIND_WORKER_STATE);
  entry.set_name("workers");
  return entry;
}

std::vector<HostId> HoldersOf(const Entry& entry, const KeyDefinition* key,
                              const Directory& directory) {
  if (IsResiduals(entry)) return {HostId{entry.index()}};
  return directory.HoldersOf(entry.name(), *key, entry.index());
}

bool IsResiduals(const Entry& entry) {
  return entry.kind() == Entry::KIND_KEY_RESIDUALS ||
         entry.kind() == Entry::KIND_ALL_REDUCE_RESIDUALS;
}

absl::StatusOr<checkpoint::Manifest> KeysAfterLoad(const checkpoint::Manifest& saved,
                                                   const Store& store) {
  GRADKV_RETURN_IF_ERROR(CheckEntries(saved));
  GroupCensus census;
  for (const auto& [name, key] : store) GRADKV_RETURN_IF_ERROR(census.Count(key->rule()));
  checkpoint::Manifest result;
  for (const checkpoint::Key& record : saved.keys()) {
    checkpoint::Key& loaded = *result.add_keys() = record;
    GRADKV_ASSIGN_OR_RETURN(const KeyDefinition definition, KeyDefinition::Parse(record));
    const auto found = store.find(record.key());
    if (found == store.end()) {
      GRADKV_RETURN_IF_ERROR(WithContext(Quote(record.key()), census.Count(definition.rule)));
      continue;
    }
    const KeyDefinition& existing = found->second->definition();
    if (!existing.SameShape(definition)) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quote(record.key()), " is ", existing.DescribeShape(), ", but was saved as ",
                       definition.DescribeShape()));
    }
    // What its unseen rows hold is part of a table's value, so that stays as it was saved.
    *loaded.mutable_rule() = ToProto(existing.rule);
    if (!loaded.has_optimizer() && found->second->optimizer()) {
      *loaded.mutable_optimizer() = ToProto(*found->second->optimizer());
    }
  }
  return result;
}

}  // namespace gradkv
