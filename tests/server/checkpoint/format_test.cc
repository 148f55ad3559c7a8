#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "tests/server/checkpoint/data_dir.h"

namespace gradkv {
namespace {

using enum absl::StatusCode;
using Entries = std::vector<std::pair<Entry, Fields>>;

class FormatTest : public DataDirTest {
 protected:
  // Returns the manifest.
  Manifest ExpectRoundTrip(const Entries& entries) {
    const auto writer = CheckpointWriter::Begin(data_, "run").value();
    for (const auto& [entry, fields] : entries) EXPECT_THAT(writer->Add(entry, fields), Succeeds());
    EXPECT_THAT(writer->Commit({}), Succeeds());

    const auto reader = CheckpointReader::Open(data_, "run").value();
    size_t next = 0;
    for (int file = 0; file < reader->manifest().files_size(); ++file) {
      const std::vector<Fields> read = reader->Read(file).value();
      for (size_t i = 0; i < read.size(); ++i) {
        const auto& [entry, fields] = entries.at(next++);
        EXPECT_EQ(reader->manifest().files(file).entries(i).name(), entry.name());
        EXPECT_TRUE(std::ranges::equal(read[i], fields, [](const auto& a, const auto& b) {
          return a.first == b.first && a.second.spec == b.second.spec &&
                 a.second.data == b.second.data;
        })) << entry.name();
      }
    }
    EXPECT_EQ(next, entries.size());
    return reader->manifest();
  }

  Field RandomField(const TensorSpec& spec) {
    std::string bytes(spec.bytes(), 0);
    std::ranges::generate(bytes, std::ref(random_));
    return {spec, absl::Cord(bytes)};
  }

  std::mt19937 random_;
};

TEST_F(FormatTest, HoldsEveryDTypeAndShape) {
  Entries entries = {{EntryOf("no fields"), {}}};
  for (const DType dtype : kAllDTypes) {
    entries.push_back({EntryOf(std::string(Name(dtype))),
                       {{"odd", RandomField({dtype, {3, 7}})},
                        {"scalar", RandomField({dtype, {}})},
                        {"empty", RandomField({dtype, {0, int64_t{1} << 53}})}}});
  }
  EXPECT_EQ(ExpectRoundTrip(entries).files_size(), 1);
  EXPECT_EQ(ExpectRoundTrip({}).files_size(), 0);
}

TEST_F(FormatTest, HoldsAnyNameUnderEveryKind) {
  Entries entries;
  for (const std::string& name : std::vector<std::string>{
           "w", "W", "../../w", "/", "value/w", "__metadata__", "a \"b\" \\u0041\r\n\t<&>\x7f",
           std::string("a\0b", 3), "\ufeff重み\u2028\U0001f600\U000e0001\uffff", "0.value/w"}) {
    for (int kind = Entry::KIND_VALUE; kind <= Entry::Kind_MAX; ++kind) {
      for (int index = 0; index < (kind == Entry::KIND_VALUE ? 1 : 2); ++index) {
        entries.push_back({EntryOf(name, static_cast<Entry::Kind>(kind), index),
                           {{"value", RandomField({DType::kFloat16, {3}})}}});
      }
    }
  }
  const Manifest manifest = ExpectRoundTrip(entries);
  EXPECT_EQ(manifest.files(0).entries(0).tensors().at("value"), "value/w");
  EXPECT_EQ(manifest.files(0).entries(2).tensors().at("value"), "rows.1.value/w");
  ExpectNoLeftovers();
}

TEST_F(FormatTest, StartsANewFileAfterManyBytesOrTensors) {
  const Fields large = ValueOf(1, 9 << 20);
  EXPECT_EQ(ExpectRoundTrip({{EntryOf("a"), large}, {EntryOf("b"), large}}).files_size(), 2);
  Entries many;
  for (int i = 0; i < 9000; ++i) many.emplace_back(EntryOf(absl::StrCat(i)), ValueOf(i, 1));
  EXPECT_EQ(ExpectRoundTrip(many).files_size(), 2);
}

TEST_F(FormatTest, CommitsNothingAfterAnEntryWasRefused) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  {
    const auto writer = CheckpointWriter::Begin(data_, "run").value();
    EXPECT_THAT(writer->Add(EntryOf("w"), ValueOf(2, 1)), Succeeds());
    EXPECT_THAT(writer->Add(EntryOf("w"), ValueOf(2, 1)), Fails(kInvalidArgument, "value/w"));
    EXPECT_THAT(writer->Commit({}), Fails(kInvalidArgument, "value/w"));
  }
  ExpectVersion(1);
  ExpectNoLeftovers();
}

TEST_F(FormatTest, NamesATensorFileThatIsDamaged) {
  ASSERT_THAT(Save("run", 1, 4), Succeeds());
  const fs::path path = TensorFile();
  const std::string good = ReadFile(path);
  std::vector<std::string> bad = {"", good + "x", good.substr(0, good.size() - 1)};
  for (size_t i = 0; i < good.size(); ++i) bad.emplace_back(good)[i] ^= 1;
  for (const std::string& contents : bad) {
    WriteFile(path, contents);
    EXPECT_THAT(Load("run"), Fails(kDataLoss, path.string()));
  }
  fs::remove_all(path.parent_path());
  EXPECT_THAT(Load("run"), Fails(kDataLoss, path.string()));
}

TEST_F(FormatTest, NoticesAnyChangeToWhatTheManifestSays) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  const std::string good = ReadFile(manifest_);
  for (size_t i = 0; i <= good.rfind('}'); ++i) {
    WriteFile(manifest_, good.substr(0, i));
    ASSERT_THAT(Load("run"), Fails(kDataLoss, manifest_.string())) << i;
    if (absl::ascii_isspace(good[i])) continue;
    std::string changed = good;
    changed[i] ^= 1;
    WriteFile(manifest_, changed);
    ASSERT_THAT(Load("run"), Fails(kDataLoss, manifest_.string())) << changed;
  }
}

TEST_F(FormatTest, ReadsAManifestThatAnEditorHasSaved) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  const std::string good = ReadFile(manifest_);
  for (const std::string& edited :
       {"\ufeff" + good, absl::StrReplaceAll(good, {{"\n", "\r\n"}}),
        absl::StrReplaceAll(good, {{" ", "\t"}}),
        absl::StrReplaceAll(good, {{" ", ""}, {"\n", ""}}),
        absl::StrReplaceAll(good,
                            {{"0.125", "1.250E-1"}, {"\"w\"", "\"\\u0077\""}, {"/", "\\/"}})}) {
    ASSERT_NE(edited, good);
    WriteFile(manifest_, edited);
    ExpectVersion(1);
  }
}

TEST_F(FormatTest, NeitherReadsNorReplacesANewerFormat) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  WriteFile(manifest_, R"({"parts": [{"a": null}], "files": "elsewhere", "format": 3})");
  const auto before = Tree(run_);
  EXPECT_THAT(Load("run"),
              Fails(kFailedPrecondition, "manifest.json\" has format 3, which is newer"));
  EXPECT_THAT(Save("run", 2), Fails(kFailedPrecondition, "newer"));
  EXPECT_EQ(Tree(run_), before);
}

TEST_F(FormatTest, ASaveReplacesADamagedCheckpoint) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  fs::resize_file(manifest_, 40);
  const auto before = Tree(run_);
  EXPECT_THAT(CheckpointWriter::Begin(data_, "run"), Succeeds());
  EXPECT_EQ(Tree(run_), before) << "what might be rescued stays until the commit";
  ASSERT_THAT(Save("run", 2), Succeeds());
  ExpectVersion(2);
  ExpectNoLeftovers();
}

}  // namespace
}  // namespace gradkv
