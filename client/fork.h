#ifndef GRADKV_CLIENT_FORK_H_
#define GRADKV_CLIENT_FORK_H_

// A forked child has a copy of the client's memory but none of its threads, and gRPC does not work
// there. So the child must leave every session alone.

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace gradkv::client {

// From the first call on, CheckNotForked fails in this process's forked children.
void WatchForks();

// Takes no lock, since another thread may have held it at the fork.
absl::Status CheckNotForked();

// Calls `open`, which returns a descriptor or -1, and has forked children close that descriptor.
int OpenUninherited(absl::FunctionRef<int()> open);
void CloseUninherited(int descriptor);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_FORK_H_
