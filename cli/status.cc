#include "cli/status.h"

#include <google/protobuf/json/json.h>

#include <iostream>
#include <string>

#include "cli/status_text.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

absl::StatusOr<std::string> StatusAsJson(const v1::StatusReply& status) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  std::string json;
  GRADKV_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(status, &json, options));
  return json;
}

}  // namespace

absl::Status PrintStatus(const StatusOptions& options) {
  v1::StatusRequest request;
  request.set_waits(!options.local);
  request.set_cluster(!options.local);
  request.set_most_keys(options.keys);
  GRADKV_ASSIGN_OR_RETURN(const v1::StatusReply status, GetStatus(options.endpoint, request));
  GRADKV_ASSIGN_OR_RETURN(const std::string text,
                          options.json ? StatusAsJson(status) : StatusAsText(status));
  std::cout << text;
  return absl::OkStatus();
}

}  // namespace gradkv::cli
