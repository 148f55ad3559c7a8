#ifndef GRADKV_CLIENT_TABLE_CALLS_H_
#define GRADKV_CLIENT_TABLE_CALLS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/key_space.h"
#include "client/options.h"
#include "client/outcome.h"
#include "client/places.h"
#include "client/results.h"

namespace gradkv::client {

// The calls of Client on the rows of tables. Thread-safe.
class TableCalls {
 public:
  TableCalls(Places& places, KeySpace& space) : places_(places), space_(space) {}

  absl::Status Init(const Key& key, int64_t width, const TableOptions& options, const Done<>& done);
  absl::Status Push(const Key& key, const ConstTensorView& ids, const ConstTensorView& rows,
                    const PushOptions& options, const Done<>& done);
  absl::Status Pull(const Key& key, const ConstTensorView& ids, const TensorView& out,
                    const CallOptions& options, const Done<>& done);
  absl::Status Pull(const Key& key, const ConstTensorView& ids, const CallOptions& options,
                    Done<Tensor> done);
  absl::Status Delete(const Key& key, const ConstTensorView& ids, const CallOptions& options,
                      const Done<>& done);
  absl::Status Export(const Key& key, int part, Done<Rows> done);

 private:
  Places& places_;
  KeySpace& space_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_TABLE_CALLS_H_
