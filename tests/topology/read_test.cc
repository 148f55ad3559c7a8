#include "topology/read/read.h"

#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/topology/machines.h"
#include "tests/topology/path.h"
#include "topology/model.h"

namespace gradkv {
namespace {

using ::absl::StrReplaceAll;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string Problem(std::string_view text) {
  return std::string(ParseTopology(text).status().message());
}

Machine Read(std::string_view text, const Overrides& overrides = {}) {
  return BuildMachine(ParseTopology(text).value(), overrides);
}

struct BadText {
  std::string text;
  std::string_view line;
  std::string_view cause;
};

void ExpectProblems(const std::vector<BadText>& cases) {
  for (const auto& [text, line, cause] : cases) {
    EXPECT_THAT(Problem(text), AllOf(HasSubstr(line), HasSubstr(cause))) << text;
  }
}

void ExpectSame(std::string_view clean, const std::vector<std::string>& texts) {
  ASSERT_EQ(Problem(clean), "");
  for (const std::string& text : texts) {
    EXPECT_TRUE(ParseTopology(text) == ParseTopology(clean)) << text << Problem(text);
  }
}

constexpr std::string_view kClean = "0 2 0\n2 0 1.5\n0 1.5 0\n";

std::string Ones(size_t size) {
  const std::string row = absl::StrJoin(std::vector<int>(size, 1), " ");
  return absl::StrJoin(std::vector(size, row), "\n");
}

TEST(LinkMatrixTest, PairsWithNoLinkGoOverPcie) {
  const Machine machine = Read(kClean);
  EXPECT_EQ(Path(machine, 2, 1), "GPU 1 - GPU 2: 37.5");
  EXPECT_EQ(Path(machine, 0, 2), "GPU 0 - CPU 0: 16, GPU 2 - CPU 0: 16");
  EXPECT_FALSE(Read(kClean, kNvLinkAlone).routes[0][2].exists());
  EXPECT_EQ(Read("GPU0\nGPU0 X").size(), 1);
  EXPECT_EQ(Read("GPU0 X").size(), 1);
}

TEST(LinkMatrixTest, ReadsTheSameHoweverItWasSaved) {
  ExpectSame(kClean,
             {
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
                 "```\n# GPU0 NV2 GPU1\n0 2 0\n2 0 1.5\n0 1.5 0\n```",
                 "GPU0 X 2 0 # NUMA node 0\nGPU1 2 X 1.5\nGPU2 0 1.5 X # CPU affinity 0-7\n",
                 "GPU0 X 2 0 # NV2 pair\nGPU1 2 X 1.5\nGPU2 0 1.5 X\n",
             });
}

TEST(LinkMatrixTest, NamesTheLineAndTheCause) {
  ExpectProblems({
      {"0 1 1\r\n\r\n1 0\r\n", "line 3:", "2 entries, but line 1 has 3"},
      {"0 1 1\n1 0 1\n", "line 2:", "cut off"},
      {"GPU0 GPU1\n", "line 1:", "cut off"},
      {"0 1\n1 0\n1 1\n", "line 3:", "one too many"},
      {"#\n0 1\n2 0\n", "line 3:", "GPU1 to GPU0 is 2, but line 2 gives 1"},
      {"0 -1\n-1 0\n", "line 1:", "entry 2, \"-1\", is not 0 or a number from 0.01 to 10000"},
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
  });
  EXPECT_THAT(Problem("# nothing\n"), HasSubstr("no topology"));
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
  std::ofstream(path) << kClean << std::string(kMaxTopologyBytes, '\n');
  EXPECT_THAT(ReadTopology(path).status().message(),
              AllOf(HasSubstr(path), HasSubstr("limit of 1 MiB")));
}

TEST(LinkMatrixTest, ReadNamesAFileThatItCannotRead) {
  EXPECT_THAT(ReadTopology("absent.txt").status().message(),
              HasSubstr("cannot read absent.txt: No such file"));
  EXPECT_THAT(ReadTopology("examples").status().message(), HasSubstr("Is a directory"));
}

TEST(LinkMatrixTest, ReadsTheExamples) {
  EXPECT_EQ(ReadTopology("examples/topologies/four_gpus.txt").value().gpus.size(), 4);
  EXPECT_EQ(ReadTopology("examples/topologies/dgx1_v100.txt").value().nvlinks, Dgx1V100().nvlinks);
}

constexpr std::string_view kSmi =
    "\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    "GPU0\t X \tNV2\tPXB\tSYS\tPIX\t0-7,16-23\t0\t\tN/A\n"
    "GPU1\tNV2\t X \tPXB\tNV1\tPIX\t0-7,16-23\t0\t\tN/A\n"
    "GPU2\tPXB\tPXB\t X \tSYS\tPXB\t0-7,16-23\t0\t\tN/A\n"
    "GPU3\tSYS\tNV1\tSYS\t X \tSYS\t8-15\t1\t\tN/A\n"
    "NIC0\tPIX\tPIX\tPXB\tSYS\t X \n";

// With `entry(a, b)` for each pair.
std::string SmiOf(int size, const auto& entry) {
  std::string text;
  for (int a = 0; a < size; ++a) absl::StrAppend(&text, "\tGPU", a);
  for (int a = 0; a < size; ++a) {
    absl::StrAppend(&text, "\nGPU", a);
    for (int b = 0; b < size; ++b) absl::StrAppend(&text, "\t", a == b ? "X" : entry(a, b));
  }
  return text;
}

std::string EvenSmi(int size, const char* entry) {
  return SmiOf(size, [=](int, int) { return entry; });
}

TEST(NvidiaSmiTest, GivesEachPairItsRoute) {
  const Machine machine = Read(kSmi);
  EXPECT_EQ(Path(machine, 0, 1), "GPU 0 - GPU 1: 50");
  // Only the NIC shows that GPUs 0 and 1 share a switch.
  EXPECT_EQ(
      Path(machine, 1, 2),
      "GPU 1 - PCIe switch 1: 16, PCIe switch 1 - PCIe switch 0: 16, GPU 2 - PCIe switch 0: 16");
  EXPECT_EQ(
      Path(machine, 2, 3),
      "GPU 2 - PCIe switch 0: 16, PCIe switch 0 - CPU 0: 16, GPU 3 - CPU 1: 16, CPU 0 - CPU 1: 16");
  EXPECT_EQ(machine.routes[1][2].kind, Route::Kind::kPcie);
  EXPECT_EQ(machine.routes[2][3].kind, Route::Kind::kHostMemory);
}

TEST(NvidiaSmiTest, EachAssumptionNamesTheFlagThatEndsIt) {
  EXPECT_THAT(Read(kSmi).assumptions,
              ElementsAre(HasSubstr("--switch-links"), HasSubstr("25 GB/s each way (--nvlink-gbs)"),
                          HasSubstr("--pcie-gbs 0"), HasSubstr("16 GB/s each way (--pcie-gbs)"),
                          HasSubstr("--peer-access"), HasSubstr("--socket-gbs")));
  EXPECT_THAT(Read(kSmi, {20, 0, {}, 0}).assumptions, IsEmpty());
  EXPECT_EQ(
      Path(Read(kSmi, {20, 12, 5}), 2, 3),
      "GPU 2 - PCIe switch 0: 12, PCIe switch 0 - CPU 0: 12, GPU 3 - CPU 1: 12, CPU 0 - CPU 1: 5");
}

TEST(NvidiaSmiTest, PeerAccessIsAssumedUnlessGiven) {
  using enum Route::Kind;
  const auto kinds = [](PeerAccess access) {
    const Machine machine = Read(kSmi, {.peer_access = access});
    EXPECT_THAT(machine.assumptions, testing::Not(Contains(HasSubstr("--peer-access"))));
    return std::vector{machine.routes[0][1].kind, machine.routes[1][2].kind,
                       machine.routes[2][3].kind};
  };
  EXPECT_THAT(kinds(PeerAccess::kAll), ElementsAre(kNvLink, kPcie, kPcie));
  EXPECT_THAT(kinds(PeerAccess::kUnderOneCpu), ElementsAre(kNvLink, kPcie, kHostMemory));
  EXPECT_THAT(kinds(PeerAccess::kNone), ElementsAre(kNvLink, kHostMemory, kHostMemory));
  EXPECT_THAT(Read(kClean).assumptions, Contains(HasSubstr("--peer-access")));
}

TEST(NvidiaSmiTest, MoreLinksThanAGpuHasMeanASwitch) {
  EXPECT_EQ(Path(Read(EvenSmi(4, "NV6")), 0, 3), "GPU 0 - GPU 3: 150");
  const std::string ports = "GPU 0 - NVSwitch 0: 300, GPU 3 - NVSwitch 0: 300";
  EXPECT_EQ(Path(Read(EvenSmi(4, "NV12")), 0, 3), ports);
  EXPECT_EQ(Path(Read(EvenSmi(4, "NV6"), {.switch_links = 12}), 0, 3), ports);
  EXPECT_EQ(Path(Read(EvenSmi(4, "NV12"), {.switch_links = 0}), 0, 3), "GPU 0 - GPU 3: 300");

  const Machine worn =
      Read(SmiOf(4, [](int a, int b) { return a == 3 || b == 3 ? "NV16" : "NV18"; }));
  EXPECT_EQ(Path(worn, 0, 3), "GPU 0 - NVSwitch 0: 450, GPU 3 - NVSwitch 0: 400");
  const Machine halves =
      Read(SmiOf(8, [](int a, int b) { return a / 4 == b / 4 ? "NV12" : "SYS"; }));
  EXPECT_EQ(Path(halves, 4, 7), "GPU 4 - NVSwitch 1: 300, GPU 7 - NVSwitch 1: 300");
  EXPECT_EQ(Path(halves, 3, 7), "GPU 3 - CPU 0: 16, GPU 7 - CPU 1: 16, CPU 0 - CPU 1: 16");
}

TEST(NvidiaSmiTest, ReadsTheSameHoweverItWasPasted) {
  const std::string smi(kSmi);
  const std::string ruled = StrReplaceAll(smi, {{"ID\n", "ID\n|:--|---|\n"}});
  ExpectSame(smi, {
                      StrReplaceAll(smi, {{"\t", "   "}, {"\n", " \r\n  "}}),
                      StrReplaceAll(smi, {{"\t", "\u00A0"}, {"\n", "\n\n"}}),
                      StrReplaceAll(smi, {{"\t", ";"}, {"GPU0", "\"GPU 0\""}}),
                      StrReplaceAll(smi, {{"\tGPU0", "\t\x1B[4mGPU0"}, {"ID\n", "ID\x1B[0m\n"}}),
                      StrReplaceAll(smi, {{"\tGPU0", "\t[4mGPU0"}, {"ID\n", "ID[0m\n"}}),
                      StrReplaceAll(smi, {{"\tGPU1\tGPU2\tGPU3\t", "GPU1GPU2GPU3"}}),
                      StrReplaceAll(smi, {{"\n", "\n12:01:07 > "}, {"SYS", "SOC"}}),
                      "| GPU " + StrReplaceAll(ruled, {{"\t", " | "},
                                                       {"\nGPU2", "\n| **GPU2** (a GPU0 twin)"}}),
                      "```\nme@gpu07:~# nvidia-smi topo -m\n" + smi +
                          "\nLegend:\n  X = Self\n```\nGPU1 PXB is slow\n",
                  });
}

TEST(NvidiaSmiTest, LinesAboveTheHeaderAreNoRows) {
  const std::string prompt = "[me@gpu01 sys]$ nvidia-smi topo -m\n";
  for (const std::string& smi : {std::string(kSmi), EvenSmi(2, "NV2")}) {
    ExpectSame(smi, {prompt + smi, "NUMA: GPU0 on node 0\n" + smi,
                     absl::StrCat("me@gpu01:~$ cd /sys\n", prompt, prompt, smi)});
  }
  ExpectSame("GPU0 X PHB\nGPU1 PHB X", {"GPU0 X PHB\nGPU1 PHB X\nGPU0 and GPU1 are slow"});
}

TEST(NvidiaSmiTest, AHostsNameBeforeEveryLineDoesNoHarm) {
  const auto from = [](const std::string& host) {
    const std::string text = absl::StrCat("\n", kSmi, "\nLegend:\n  X = Self\n  SYS = Far");
    return StrReplaceAll(text, {{"\n", "\n" + host + ": "}});
  };
  ExpectSame(kSmi,
             {from("gpu01"), from("node7"), "$ pdsh -w gpu01 nvidia-smi topo -m" + from("gpu01")});
  EXPECT_THAT(Problem(from("gpu01") + from("gpu02")), HasSubstr("keep one matrix"));
}

TEST(NvidiaSmiTest, KeepsTheNumbersOfAnEditedMatrix) {
  EXPECT_EQ(Path(Read("GPU2 GPU5\nGPU2 X NV4\nGPU5 NV4 X"), 0, 1), "GPU 2 - GPU 5: 100");
  EXPECT_EQ(Read("GPU0 X PHB\nGPU1 PHB X").size(), 2);
  EXPECT_EQ(Read("GPU0 CPU Affinity\nGPU0 X 0-3").size(), 1);
}

TEST(NvidiaSmiTest, NamesTheLineAndTheCause) {
  const std::string smi(kSmi);
  ExpectProblems({
      {smi.substr(0, smi.find("\nGPU3")), "line 4:", "cut off: it has 4 GPUs but ends after 3"},
      {smi.substr(0, smi.find("\nGPU0")), "line 1:", "cut off"},
      {smi.substr(smi.find("\nGPU0")), "line 2:", "header above this row is missing"},
      {smi.substr(0, smi.find("\t X \tSYS\t8")), "line 5:", "cut off after 3 of 5"},
      {StrReplaceAll(smi, {{"GPU1\tNV2", "GPU1\tNV1"}}),
       "line 3:", "GPU1 to GPU0 is NV1, but line 2 gives NV2"},
      {StrReplaceAll(smi, {{"GPU1\tNV2", "GPU1\tNVL"}}), "line 3:", "entry 1 of 5, \"NVL\""},
      {StrReplaceAll(smi, {{"GPU1\tNV2\t X ", "GPU1\t X \tNV2"}}),
       "line 3:", "X belongs in entry 2"},
      {StrReplaceAll(smi, {{"\nGPU2", "\n"}}),
       "line 5:", "GPU3 stands where line 1 calls for that of GPU2"},
      {smi + smi, "line 8:", "keep one matrix"},
      {EvenSmi(129, "NV18"), "line 1:", "129 GPUs are over the limit of 128"},
  });
}

TEST(NvidiaSmiTest, NoTextThatIsCutOffWithinTheMatrixPasses) {
  for (size_t size = 0; size < kSmi.find("\t8-15"); ++size) {
    EXPECT_NE(Problem(kSmi.substr(0, size)), "") << size;
  }
}

constexpr std::string_view kXml = R"(<system version="1">
<cpu numaid="0">
  <pci busid="0000:10:00.0" class="0x060400" link_speed="8.0 GT/s PCIe" link_width="16">
    <pci busid="0000:1B:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="5" sm="60"><nvlink target="0000:80:00.0" count="2" tclass="0x030200"/></gpu></pci>
    <pci busid="0000:12:00.0" class="0x020700"><nic/></pci>
    <pci busid="0000:13:00.0" class="0x030200" link_speed="5 GT/s" link_width="8">
      <gpu dev="2" sm="60"><nvlink target="0000:99:00.0" count="1" tclass="0x030200"/></gpu></pci>
  </pci>
</cpu>
<cpu numaid="1">
  <pci busid="0000:80:00.0" class="0x030200" link_speed="" link_width="0">
    <gpu dev="7" sm="60"><nvlink target="0000:1b:00.0" count="2" tclass="0x030200"/></gpu></pci>
</cpu>
</system>)";

TEST(NcclXmlTest, GivesEachPairItsRoute) {
  const Machine machine = Read(kXml);
  EXPECT_EQ(machine.gpus[1], (Machine::Gpu{5, "0000:1b:00.0"}));
  EXPECT_EQ(Path(machine, 1, 2), "GPU 5 - GPU 7: 40");
  EXPECT_EQ(Path(machine, 0, 1), "GPU 2 - PCIe switch 0: 4, GPU 5 - PCIe switch 0: 32");
  EXPECT_EQ(
      Path(machine, 0, 2),
      "GPU 2 - PCIe switch 0: 4, PCIe switch 0 - CPU 0: 16, GPU 7 - CPU 1: 16, CPU 0 - CPU 1: 4");
  ExpectSame(kXml, {absl::StrCat("$ cat topo.xml\n```xml\n", kXml, "\n```\n"),
                    absl::StrCat("\uFEFF<?xml version=\"1.0\"?>\r\n", kXml)});
}

TEST(NcclXmlTest, SumsTheLinksToSwitches) {
  const std::string text = StrReplaceAll(
      kXml,
      {{R"(tclass="0x030200"/>)", R"(tclass="0x068000"/><nvlink count="4" tclass="0x068000"/>)"},
       {R"(sm="60")", R"(sm="100")"}});
  EXPECT_EQ(Path(Read(text), 0, 2), "GPU 2 - NVSwitch 0: 250, GPU 7 - NVSwitch 0: 300");
}

TEST(NcclXmlTest, SaysWhenTheFileLeavesNvLinksOpen) {
  const Machine bare = Read(R"(<system><cpu>
      <pci busid="0000:20:00.0" class="0x030200"/><pci busid="0000:10:00.0" class="0x030200"/>
      <pci busid="0000:05:00.0" class="0x030000" vendor="0x1a03"/></cpu></system>)");
  EXPECT_THAT(bare.gpus,
              ElementsAre(Machine::Gpu{0, "0000:10:00.0"}, Machine::Gpu{1, "0000:20:00.0"}));
  EXPECT_THAT(bare.assumptions,
              Contains(AllOf(HasSubstr("no NVLink"), HasSubstr("--switch-links"))));
  EXPECT_THAT(Read(StrReplaceAll(kXml, {{"0000:99", "0000:13"}})).assumptions,
              Contains(HasSubstr("their own GPU")));
}

TEST(NcclXmlTest, NamesTheLineAndTheCause) {
  const std::string xml(kXml);
  std::string deep = "<system><cpu>";
  std::string many = deep;
  for (int i = 0; i < 20'000; ++i) deep += "<pci>";
  for (int i = 0; i < 20'000; ++i) deep += "</pci>";
  for (int i = 0; i < 129; ++i)
    absl::StrAppend(&many, "<pci class='0x0302' busid='", i, ":0:0.0'/>");
  ExpectProblems({
      {xml.substr(0, xml.find("<cpu numaid=\"1\"") + 8), "line 11:", "cut off"},
      {StrReplaceAll(xml, {{"1b:00.0\" count=\"2", "1b:00.0\" count=\"1"}}),
       "line 12:", "GPU7 to GPU5 is 1, but line 4 gives 2"},
      {StrReplaceAll(xml, {{"count=\"1", "count=\"-1"}}), "line 8:", "count is \"-1\""},
      {StrReplaceAll(xml, {{"count=\"1\"", "count='1' tclass='0x068000'/><nvlink count='10000'"}}),
       "line 8:", "add up to more than the limit of 10000"},
      {StrReplaceAll(xml, {{"dev=\"7", "dev=\"5"}}), "line 12:", "second GPU has dev 5"},
      {StrReplaceAll(xml, {{"0000:13", "0000:1b"}}), "line 7:", "second GPU has the bus id"},
      {StrReplaceAll(xml, {{"0000:13:00.0", "13"}}), "line 7:", "busid is \"13\""},
      {xml + "\n" + xml, "line 16:", "second <system>"},
      {"<system/>", "", "no GPU"},
      {deep + "</cpu></system>", "line 1:", "deeper than the limit"},
      {many + "</cpu></system>", "line 1:", "over the limit of 128"},
  });
}

}  // namespace
}  // namespace gradkv
