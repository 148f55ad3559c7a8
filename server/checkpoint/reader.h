#ifndef GRADKV_SERVER_CHECKPOINT_READER_H_
#define GRADKV_SERVER_CHECKPOINT_READER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/checkpoint/folder.h"
#include "server/io/file_descriptor.h"
#include "server/store/fields.h"

namespace gradkv {

// Reads one checkpoint, which stays whole even if a save replaces it meanwhile. Its calls block.
// One thread at a time.
class CheckpointReader {
 public:
  // `folder` is a client's text. The errors are those of Load. The sizes that the manifest gives
  // for its files have been checked, but what it says of keys has not.
  static absl::StatusOr<std::unique_ptr<CheckpointReader>> Open(const std::string& data_dir,
                                                                const std::string& folder);
  ~CheckpointReader();

  const v1::checkpoint::Manifest& manifest() const;

  // The tensors of each entry of manifest().files(file), which takes memory of that file's size.
  // DataLoss, naming the file, if it is not as it was written.
  absl::StatusOr<std::vector<Fields>> Read(int file);

 private:
  CheckpointReader(Folder folder, v1::checkpoint::Manifest manifest, FileDescriptor hold);

  const Folder folder_;
  const v1::checkpoint::Manifest manifest_;
  const FileDescriptor hold_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_READER_H_
