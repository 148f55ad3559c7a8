#ifndef GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CONTENTS_H_
#define GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CONTENTS_H_

// What a checkpoint holds, and which daemons hold the same in a running job.

#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/view.h"
#include "server/store/stored_key.h"

namespace gradkv {

namespace checkpoint = v1::checkpoint;

checkpoint::Layout LayoutOf(const View& view);

// A key's value, or each shard of a table.
std::vector<checkpoint::Entry> EntriesOf(const std::string& name, const KeyDefinition& key);

checkpoint::Entry WorkerStateEntry();

// For residuals, the index must be a host of the view.
std::vector<HostId> HoldersOf(const checkpoint::Entry& entry, const KeyDefinition* key,
                              const Directory& directory);

bool IsResiduals(const checkpoint::Entry& entry);

// The keys as they will be after a load into this store: those that exist keep their definitions.
// InvalidArgument if one does not fit, and DataLoss if the manifest is not one that a save wrote.
absl::StatusOr<checkpoint::Manifest> KeysAfterLoad(const checkpoint::Manifest& saved,
                                                   const Store& store);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CONTENTS_H_
