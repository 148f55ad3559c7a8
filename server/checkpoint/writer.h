#ifndef GRADKV_SERVER_CHECKPOINT_WRITER_H_
#define GRADKV_SERVER_CHECKPOINT_WRITER_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/checkpoint/folder.h"
#include "server/io/file_descriptor.h"
#include "server/store/fields.h"

namespace gradkv {

// Writes one checkpoint. Until Commit succeeds, the folder's previous one stays whole, whatever
// becomes of the process or the disk. Its calls block. One thread at a time.
class CheckpointWriter {
 public:
  // `folder` is a client's text, and is made if it is missing. The errors are those of Save, and
  // FailedPrecondition if another save to the folder is under way, or if its manifest.json is of a
  // newer format or of something else.
  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Begin(const std::string& data_dir,
                                                                 const std::string& folder);

  // Removes what it wrote, unless that was committed.
  ~CheckpointWriter();

  // Fills in the entry's `tensors`. Small entries share a file, so it may keep up to 64 MiB of the
  // Cords until a later call.
  absl::Status Add(v1::checkpoint::Entry entry, Fields fields);

  // Fills in `format`, `files` and `crc32c`, and then removes the previous checkpoint's files.
  // After any failure, every later call fails too.
  absl::Status Commit(v1::checkpoint::Manifest manifest);

 private:
  CheckpointWriter(Folder folder, FileDescriptor lock, Folder subfolder);

  absl::Status Collect(v1::checkpoint::Entry entry, Fields fields);
  absl::Status WriteCollected();
  absl::Status Publish(v1::checkpoint::Manifest manifest);
  std::string subfolder_name() const { return subfolder_.path().filename(); }

  const Folder folder_;
  FileDescriptor lock_;
  const Folder subfolder_;
  absl::Status status_;
  bool committed_ = false;
  google::protobuf::RepeatedPtrField<v1::checkpoint::File> files_;

  // What the next file will hold.
  struct Collected {
    v1::checkpoint::File file;
    Fields tensors;
    size_t bytes = 0;
  } next_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_WRITER_H_
