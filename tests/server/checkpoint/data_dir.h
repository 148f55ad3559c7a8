#ifndef GRADKV_TESTS_SERVER_CHECKPOINT_DATA_DIR_H_
#define GRADKV_TESTS_SERVER_CHECKPOINT_DATA_DIR_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/checkpoint/reader.h"
#include "server/checkpoint/writer.h"
#include "tensor/status_macros.h"

namespace gradkv {

namespace fs = std::filesystem;
using v1::checkpoint::Entry;
using v1::checkpoint::Manifest;

MATCHER(Succeeds, "") { return arg.ok(); }

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P2(Fails, code, words, "") {
  return StatusOf(arg).code() == code && StatusOf(arg).message().find(words) != std::string::npos;
}

inline std::string ReadFile(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void WriteFile(const fs::path& path, const std::string& text) {
  std::ofstream(path) << text;
}

// Everything under the folder, with the contents of regular files.
inline std::map<fs::path, std::string> Tree(const fs::path& folder) {
  std::map<fs::path, std::string> tree;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    tree[entry] = fs::is_regular_file(entry.symlink_status()) ? ReadFile(entry) : "";
  }
  return tree;
}

inline Entry EntryOf(const std::string& name, Entry::Kind kind = Entry::KIND_VALUE, int index = 0) {
  Entry entry;
  entry.set_kind(kind);
  entry.set_name(name);
  entry.set_index(index);
  return entry;
}

inline Fields ValueOf(int version, int64_t elements) {
  const std::string bytes(elements * 4, static_cast<char>(version));
  return {{"value", {{DType::kInt32, {elements}}, absl::Cord(bytes)}}};
}

// An empty data dir, in a folder whose other contents are outside it.
class DataDirTest : public ::testing::Test {
 protected:
  static fs::path MakeTop() {
    std::string path = ::testing::TempDir() + "/checkpoint-XXXXXX";
    return fs::canonical(mkdtemp(path.data()));
  }

  DataDirTest() { fs::create_directory(data_); }
  ~DataDirTest() override { fs::remove_all(top_); }

  // The version stands in the manifest and in every byte of the tensor.
  absl::Status Save(const std::string& folder, int version, int64_t elements = 100) const {
    GRADKV_ASSIGN_OR_RETURN(const auto writer, CheckpointWriter::Begin(data_, folder));
    GRADKV_RETURN_IF_ERROR(writer->Add(EntryOf("w"), ValueOf(version, elements)));
    Manifest manifest;
    v1::checkpoint::Key& key = *manifest.add_keys();
    key.set_key("w");
    key.set_round(version);
    key.mutable_optimizer()->mutable_sgd()->set_lr(0.125);
    return writer->Commit(manifest);
  }

  static absl::StatusOr<int> VersionOf(CheckpointReader& reader) {
    GRADKV_ASSIGN_OR_RETURN(const std::vector<Fields> entries, reader.Read(0));
    const int version = reader.manifest().keys(0).round();
    const Field& value = entries.at(0).at("value");
    if (value.data == ValueOf(version, value.spec.elements())["value"].data) return version;
    return absl::InternalError("the manifest and the tensor are of different saves");
  }

  absl::StatusOr<int> Load(const std::string& folder) const {
    GRADKV_ASSIGN_OR_RETURN(const auto reader, CheckpointReader::Open(data_, folder));
    return VersionOf(*reader);
  }

  // These three are about the folder "run".
  void ExpectVersion(int version) const { EXPECT_EQ(Load("run"), absl::StatusOr<int>(version)); }
  fs::path TensorFile() const {
    return run_ / CheckpointReader::Open(data_, "run").value()->manifest().files(0).path();
  }
  void ExpectNoLeftovers() const {
    EXPECT_EQ(Tree(run_).size(), 4) << "the lock, the manifest, a subfolder and its file";
  }

  const fs::path top_ = MakeTop();
  const fs::path data_ = top_ / "data";
  const fs::path run_ = data_ / "run";
  const fs::path manifest_ = run_ / "manifest.json";
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_CHECKPOINT_DATA_DIR_H_
