#ifndef GRADKV_CLIENT_BOOKMARKS_H_
#define GRADKV_CLIENT_BOOKMARKS_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/batches.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv {

v1::BatchPosition ToProto(const BatchPosition& position);
BatchPosition FromProto(const v1::BatchPosition& proto);

namespace client {

// Where each name's batches stand, for checkpoints. Thread-safe.
class Bookmarks {
 public:
  using Positions = google::protobuf::Map<std::string, v1::BatchPosition>;

  // The same stream, but it notes where it stands and follows Load. It may outlive this object.
  absl::StatusOr<std::unique_ptr<BatchStream>> Track(std::string_view name,
                                                     std::unique_ptr<BatchStream> stream);

  Positions Save() const;

  // The open streams of these names go there. So do new ones, until one is advanced or moved.
  void Load(const Positions& positions);

 private:
  class Bookmark;
  class TrackedBatches;

  std::shared_ptr<Bookmark> Of(std::string_view name);

  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Bookmark>> bookmarks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace client
}  // namespace gradkv

#endif  // GRADKV_CLIENT_BOOKMARKS_H_
