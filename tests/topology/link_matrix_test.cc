#include "topology/link_matrix.h"

#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace gradkv {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr std::string_view kClean = "0 2 0\n2 0 1.5\n0 1.5 0\n";

std::string Problem(std::string_view text) {
  return std::string(LinkMatrix::Parse(text).status().message());
}

std::string Ones(size_t size) {
  const std::string row = absl::StrJoin(std::vector<int>(size, 1), " ");
  return absl::StrJoin(std::vector(size, row), "\n");
}

TEST(LinkMatrixTest, ReadsWidths) {
  const LinkMatrix links = LinkMatrix::Parse(kClean).value();
  EXPECT_EQ(links.size(), 3);
  EXPECT_EQ(links.width(0, 1), 2);
  EXPECT_EQ(links.width(0, 2), 0);
  EXPECT_EQ(links.width(2, 1), 1.5);
  EXPECT_EQ(LinkMatrix::Parse("GPU0\nGPU0 X").value().size(), 1);
  EXPECT_EQ(LinkMatrix::Parse("GPU0 X").value().size(), 1);
}

TEST(LinkMatrixTest, ReadsTheSameHoweverItWasSaved) {
  for (const std::string_view text : {
           "\uFEFF0 2 0\r\n2 0 1.5\r\n0 1.5 0",
           "0 2 0\r2 0 1.5\r0 1.5 0\r",
           "# a, b; c\n\n  0\t2\t0\t\n \n2\u00A00 1.5 # note\n0 1.5 0\n\n",
           "0,2,0,\n,,,\n2, 0, 1.5,\n0 ,1.5 ,0,,\n",
           "0;2;0;\n2;0;1.5;\n0;1.5;0;\n",
           "0 2 0;\n2 0 1.5;\n0 1.5 0\n",
           "X 2 0\n2 - 1.5\n0 1.5 x\n",
           "900 2.0 0\n+2 900 15e-1\n0 1.50 900\n",
           "\tGPU0\tGPU1\tGPU2\nGPU0\t X \t2\t0\nGPU1\t2\t X \t1.5\nGPU2\t0\t1.5\t X \n",
           "GPU0 GPU1 GPU2\n0 2 0\n2 0 1.5\n0 1.5 0\n",
           "gpu 0: 0, 2, 0\ngpu 1: 2, 0, 1.5\ngpu 2: 0, 1.5, 0\n",
           "GPU,GPU0,GPU1,GPU2\n\"GPU0\",\"X\",\"2\",\"0\"\nGPU1,2,X,1.5\nGPU2,0,1.5,X\n",
       }) {
    EXPECT_EQ(LinkMatrix::Parse(text), LinkMatrix::Parse(kClean)) << text << Problem(text);
  }
}

TEST(LinkMatrixTest, NamesTheLineAndTheCause) {
  struct Case {
    std::string_view text;
    std::string_view line;
    std::string_view cause;
  };
  for (const auto& [text, line, cause] : std::vector<Case>{
           {"0 1 1\r\n\r\n1 0\r\n", "line 3:", "2 entries, but line 1 has 3"},
           {"0 1 1\n1 0 1\n", "line 2:", "cut off"},
           {"GPU0 GPU1\n", "line 1:", "cut off"},
           {"0 1\n1 0\n1 1\n", "line 3:", "one too many"},
           {"#\n0 1\n2 0\n", "line 3:", "GPU1 to GPU0 is 2, but line 2 gives 1"},
           {"0 -1\n-1 0\n", "line 1:", "entry 2, \"-1\", is not a number of 0 or more"},
           {"0 nan\nnan 0\n", "line 1:", "\"nan\""},
           {"0 1e999\n1e999 0\n", "line 1:", "\"1e999\""},
           {"X NV2\nNV2 X\n", "line 1:", "\"NV2\""},
           {"My machine\n0 1\n1 0\n", "line 1:", "a comment starts with #"},
           {"0 X\nX 0\n", "line 1:", "off the diagonal"},
           {"0,,1\n", "line 1:", "is empty"},
           {"0;1,5\n1,5;0\n", "line 1:", "\"1,5\", is ambiguous"},
           {"0 1,5\n1,5 0\n", "line 1:", "is ambiguous"},
           {"GPU1 0 1\nGPU0 1 0\n", "line 1:", "GPU1 stands where GPU0 belongs"},
           {"GPU0 GPU2\n0 1\n1 0\n", "line 1:", "GPU2 stands where GPU1 belongs"},
           {"0 \x1B[2J\n", "line 1:", "\\x1b[2J"},
       }) {
    EXPECT_THAT(Problem(text), AllOf(HasSubstr(line), HasSubstr(cause))) << text;
  }
  EXPECT_THAT(Problem("# nothing\n"), HasSubstr("no link matrix"));
  EXPECT_THAT(Problem(std::string_view("\xFF\xFEX\0", 4)), HasSubstr("UTF-8"));
}

TEST(LinkMatrixTest, NoCutOffTextPassesForAMatrix) {
  const std::string_view text = " GPU0 GPU1 GPU2\nGPU0 X 12 1\nGPU1 12 X 10\nGPU2 1 10 X";
  ASSERT_EQ(Problem(text), "");
  for (size_t size = 0; size < text.size(); ++size) EXPECT_NE(Problem(text.substr(0, size)), "");
}

TEST(LinkMatrixTest, RefusesWhatIsOverTheLimits) {
  EXPECT_EQ(Problem(Ones(128)), "");
  EXPECT_THAT(Problem(Ones(129)), HasSubstr("line 1: 129 GPUs are over the limit of 128"));

  const std::string path = testing::TempDir() + "large.txt";
  std::ofstream(path) << kClean << std::string(LinkMatrix::kMaxTextBytes, '\n');
  EXPECT_THAT(LinkMatrix::Read(path).status().message(),
              AllOf(HasSubstr(path), HasSubstr("limit of 1 MiB")));
}

TEST(LinkMatrixTest, ReadNamesAFileThatItCannotRead) {
  EXPECT_THAT(LinkMatrix::Read("absent.txt").status().message(),
              HasSubstr("cannot read absent.txt: No such file"));
  EXPECT_THAT(LinkMatrix::Read("examples").status().message(), HasSubstr("Is a directory"));
}

TEST(LinkMatrixTest, ReadsTheExamples) {
  EXPECT_EQ(LinkMatrix::Read("examples/topologies/four_gpus.txt").value().size(), 4);
  const LinkMatrix dgx = LinkMatrix::Read("examples/topologies/dgx1_v100.txt").value();
  ASSERT_EQ(dgx.size(), 8);
  for (int gpu = 0; gpu < 8; ++gpu) {
    double ports = 0;
    for (int peer = 0; peer < 8; ++peer) ports += dgx.width(gpu, peer);
    EXPECT_EQ(ports, 6);
  }
}

}  // namespace
}  // namespace gradkv
