#include "server/checkpoint/manifest.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::Value;
using v1::checkpoint::Manifest;

constexpr uint32_t kFormat = 2;
constexpr size_t kMaxManifestBytes = size_t{1} << 30;

std::string Hexadecimal(absl::crc32c_t crc) {
  return absl::StrFormat("%08x", static_cast<uint32_t>(crc));
}

// A checksum of what JSON says and not of how it is written, so neither an editor nor another
// version of Protobuf changes it. docs/checkpoints.md defines it.
class JsonChecksum {
 public:
  static std::string Of(const Value& value) {
    JsonChecksum checksum;
    checksum.Add(value);
    return Hexadecimal(checksum.crc_);
  }

 private:
  void Add(const Value& value) {
    if (value.has_struct_value()) {
      std::map<std::string_view, const Value*> members;
      for (const auto& [name, member] : value.struct_value().fields()) members[name] = &member;
      AddHead('o', members.size());
      for (const auto& [name, member] : members) {
        AddString(name);
        Add(*member);
      }
    } else if (value.has_list_value()) {
      AddHead('a', value.list_value().values_size());
      for (const Value& element : value.list_value().values()) Add(element);
    } else if (value.has_string_value()) {
      AddString(value.string_value());
    } else if (value.has_number_value()) {
      AddHead('n', std::bit_cast<uint64_t>(value.number_value()));
    } else {
      AddHead(value.has_bool_value() ? 'b' : 'z', value.bool_value());
    }
  }

  void AddString(std::string_view text) {
    AddHead('s', text.size());
    crc_ = absl::ExtendCrc32c(crc_, text);
  }

  void AddHead(char type, uint64_t number) {
    static_assert(std::endian::native == std::endian::little);
    crc_ = absl::ExtendCrc32c(crc_, {&type, 1});
    crc_ = absl::ExtendCrc32c(crc_, {reinterpret_cast<const char*>(&number), sizeof(number)});
  }

  absl::crc32c_t crc_{0};
};

// The counters go on from these, and must not wrap around.
bool CountsAreSound(const Manifest& manifest) {
  const auto sound = [](uint64_t count) { return count <= uint64_t{1} << 62; };
  return std::ranges::all_of(
             manifest.keys(),
             [&](const auto& key) { return sound(key.round()) && sound(key.steps()); }) &&
         std::ranges::all_of(manifest.steps(),
                             [&](const auto& loop) { return sound(loop.second); });
}

absl::StatusOr<std::string> Print(const Manifest& manifest) {
  std::string text;
  GRADKV_RETURN_IF_ERROR(json::MessageToJsonString(
      manifest, &text, {.add_whitespace = true, .preserve_proto_field_names = true}));
  if (text.size() <= kMaxManifestBytes) return text;
  return absl::ResourceExhaustedError(
      "the checkpoint has so many keys that its manifest is over 1 GiB");
}

}  // namespace

std::string ChecksumOf(const absl::Cord& contents) {
  absl::crc32c_t crc{0};
  for (const std::string_view piece : contents.Chunks()) crc = absl::ExtendCrc32c(crc, piece);
  return Hexadecimal(crc);
}

absl::StatusOr<std::string> PrintManifest(Manifest manifest) {
  // Format 2 only adds what an elastic job saves, so other checkpoints open in older versions too.
  manifest.set_format(manifest.steps().empty() ? 1 : kFormat);
  manifest.clear_crc32c();
  GRADKV_ASSIGN_OR_RETURN(const std::string text, Print(manifest));
  Value value;
  GRADKV_RETURN_IF_ERROR(json::JsonStringToMessage(text, &value));
  manifest.set_crc32c(JsonChecksum::Of(value));
  return Print(manifest);
}

absl::StatusOr<std::string> ReadManifestText(const Folder& folder) {
  GRADKV_ASSIGN_OR_RETURN(const Buffer text, folder.Read(kManifestName, kMaxManifestBytes));
  return std::string(text.Lend());
}

absl::StatusOr<Manifest> ParseManifest(const Folder& folder, std::string_view text) {
  const std::string name = QuotedPath(folder.path() / kManifestName);
  const auto damaged = [&](std::string_view why) {
    return absl::DataLossError(absl::StrCat(name, " is damaged: ", why));
  };
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  Value value;
  if (!json::JsonStringToMessage(text, &value).ok()) return damaged("it is not JSON in UTF-8");

  auto& members = *value.mutable_struct_value()->mutable_fields();
  if (!members.contains("format") && !members.contains("crc32c")) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is not a checkpoint's manifest"));
  }
  if (const double format = members["format"].number_value(); format > kFormat) {
    return absl::FailedPreconditionError(absl::StrCat(name, " has format ", format,
                                                      ", which is newer than this daemon's format ",
                                                      kFormat, "; use a newer gradkv"));
  }
  const std::string stated = members["crc32c"].string_value();
  members.erase("crc32c");
  if (stated != JsonChecksum::Of(value)) return damaged("its checksum does not match");
  Manifest manifest;
  if (!json::JsonStringToMessage(text, &manifest).ok() || manifest.format() == 0) {
    return damaged("its fields are not those of its format");
  }
  if (!CountsAreSound(manifest)) return damaged("a count of rounds or steps is out of range");
  return manifest;
}

}  // namespace gradkv
