#include "proto/json_string.h"

#include "google/protobuf/json/json.h"
#include "google/protobuf/wrappers.pb.h"

namespace gradkv {

std::string JsonString(std::string_view utf8) {
  google::protobuf::StringValue value;
  value.set_value(utf8);
  std::string json;
  return google::protobuf::json::MessageToJsonString(value, &json).ok() ? json : "\"\"";
}

}  // namespace gradkv
