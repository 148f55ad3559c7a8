#ifndef GRADKV_CLI_STATUS_TEXT_H_
#define GRADKV_CLI_STATUS_TEXT_H_

#include <string>

#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::cli {

// What `gradkv status` prints. Scripts read its rows, so a row's label and form must stay.
std::string StatusAsText(const v1::StatusReply& status);

// "node0 at 10.0.0.1:7700". Several daemons may share a host.
std::string NameOf(const v1::DaemonInfo& daemon);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_STATUS_TEXT_H_
