#ifndef GRADKV_SERVER_IO_GRPC_DIALER_H_
#define GRADKV_SERVER_IO_GRPC_DIALER_H_

#include <memory>

#include "absl/time/time.h"
#include "proto/credentials.h"
#include "server/io/event_loop.h"
#include "server/io/inquirer.h"
#include "server/io/stream.h"

namespace gradkv {

std::unique_ptr<Dialer> NewGrpcDialer(EventLoop& loop, Credentials credentials,
                                      absl::Duration liveness);
std::unique_ptr<Inquirer> NewGrpcInquirer(EventLoop& loop, Credentials credentials,
                                          absl::Duration liveness);

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_GRPC_DIALER_H_
