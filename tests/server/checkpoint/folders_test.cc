#include <sys/stat.h>

#include "server/checkpoint/manifest.h"
#include "tests/server/checkpoint/data_dir.h"

namespace gradkv {
namespace {

using enum absl::StatusCode;
using FoldersTest = DataDirTest;

TEST_F(FoldersTest, TakesAnyWayToAFolderInside) {
  fs::create_directories(data_ / "other");
  fs::create_directories(run_);
  fs::create_directory_symlink("run", data_ / "latest");
  fs::create_directory_symlink(data_, top_ / "alias");
  int version = 0;
  for (const std::string& folder : std::vector<std::string>{"run", "./run//", "other/../run",
                                                            "latest", run_, top_ / "alias/run"}) {
    ASSERT_THAT(Save(folder, ++version), Succeeds()) << folder;
    ExpectVersion(version);
    EXPECT_THAT(Load(folder), Succeeds()) << folder;
  }
  ExpectNoLeftovers();
  EXPECT_THAT(CheckpointReader::Open(top_ / "alias/", run_), Succeeds());
  for (const char* folder : {".", "a/b c/重み/", "..run"}) {
    EXPECT_THAT(Save(folder, 1), Succeeds()) << folder;
    EXPECT_THAT(Load(folder), Succeeds()) << folder;
  }
  EXPECT_THAT(CheckpointWriter::Begin(top_ / "new/data/", "run"), Succeeds());
}

TEST_F(FoldersTest, RefusesEveryWayOut) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  fs::rename(run_, top_ / "data2");
  fs::create_directory_symlink(top_ / "data2", data_ / "link");
  fs::create_directory_symlink(top_ / "absent", data_ / "dangling");
  WriteFile(data_ / "file", "");
  const auto before = Tree(top_);
  for (const std::string& folder :
       std::vector<std::string>{"", "..", "../data2", "a/../../data2", top_ / "data2", "link",
                                "link/new", "dangling", "dangling/new", "absent/../link", "file",
                                std::string("a\0b", 3), std::string(300, 'x')}) {
    EXPECT_THAT(Save(folder, 2), Fails(kInvalidArgument, "")) << folder;
    EXPECT_THAT(Load(folder), Fails(kInvalidArgument, "")) << folder;
  }
  EXPECT_EQ(Tree(top_), before);
}

TEST_F(FoldersTest, SaysWhatIsMissing) {
  EXPECT_THAT(CheckpointWriter::Begin("", "run").status(),
              Fails(kFailedPrecondition, "--data-dir"));
  EXPECT_THAT(Load("run"), Fails(kNotFound, run_.string()));
  EXPECT_FALSE(fs::exists(run_));
  EXPECT_THAT(CheckpointWriter::Begin(data_, "run"), Succeeds());
  EXPECT_THAT(Load("run"), Fails(kNotFound, "no checkpoint"));
}

TEST_F(FoldersTest, FollowsNoPathOrLinkInACheckpoint) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  Manifest manifest = CheckpointReader::Open(data_, "run").value()->manifest();
  fs::copy(TensorFile(), top_ / "outside");
  fs::create_symlink(top_ / "outside", run_ / "link");
  fs::create_directory_symlink(top_, run_ / "top");
  ASSERT_EQ(mkfifo((run_ / "pipe").c_str(), 0600), 0);
  for (const std::string& path : std::vector<std::string>{"../../outside", top_ / "outside", "link",
                                                          "top/outside", "pipe", ".."}) {
    manifest.mutable_files(0)->set_path(path);
    WriteFile(manifest_, PrintManifest(manifest).value());
    EXPECT_THAT(Load("run"), Fails(kDataLoss, "")) << path;
    EXPECT_THAT(Save("run", 2), Succeeds());
    EXPECT_TRUE(fs::exists(top_ / "outside"));
  }

  fs::rename(manifest_, top_ / "manifest.json");
  fs::create_symlink(top_ / "manifest.json", manifest_);
  const auto before = Tree(top_);
  EXPECT_THAT(Load("run"), Fails(kInvalidArgument, "symbolic link"));
  EXPECT_THAT(Save("run", 3), Fails(kFailedPrecondition, "symbolic link"));
  EXPECT_EQ(Tree(top_), before);
}

TEST_F(FoldersTest, LeavesOtherFilesAlone) {
  ASSERT_THAT(Save("run", 1), Succeeds());
  ASSERT_THAT(Save("run/best", 7), Succeeds());
  const fs::path old = TensorFile();
  fs::create_directory(run_ / "gradkv-notes");
  fs::create_directory_symlink(top_, run_ / "gradkv-0123456789abcdef");
  const std::vector<fs::path> others = {
      run_ / "00000.safetensors", run_ / "gradkv-notes/00000.safetensors",
      top_ / "00000.safetensors", old.parent_path() / "model.safetensors"};
  for (const fs::path& path : others) WriteFile(path, "mine");
  ASSERT_THAT(Save("run", 2), Succeeds());
  for (const fs::path& path : others) EXPECT_EQ(ReadFile(path), "mine") << path;
  EXPECT_FALSE(fs::exists(old));
  EXPECT_THAT(Load("run/best"), Succeeds());
}

TEST_F(FoldersTest, DoesNotReplaceTheManifestOfSomethingElse) {
  fs::create_directory(run_);
  for (const char* text : {R"({"name": "app"})", R"({"format": 1})", "[]", "notes", ""}) {
    WriteFile(manifest_, text);
    const auto before = Tree(run_);
    EXPECT_THAT(Save("run", 1), Fails(kFailedPrecondition, manifest_.string())) << text;
    EXPECT_EQ(Tree(run_), before);
  }
}

}  // namespace
}  // namespace gradkv
