#include "topology/read/nvidia_smi.h"

#include <algorithm>
#include <cstddef>
#include <format>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tensor/status_macros.h"
#include "topology/pcie_tree.h"
#include "topology/read/smi_line.h"
#include "topology/read/text.h"

namespace gradkv {
namespace {

struct Row {
  // The first word after the entries: the GPU's CPUs, or else its NUMA node.
  std::string_view affinity() const {
    return cells.size() < words.size() ? words[cells.size()] : std::string_view();
  }

  int line;
  int gpu;
  std::vector<std::string> words;
  std::vector<SmiCell> cells;  // For the GPUs, and then for the NICs.
};

struct Matrix {
  int header_line = 0;
  std::vector<int> columns;  // The GPUs' numbers.
  std::vector<Row> rows;
};

Row ToRow(int number, SmiLine line) {
  Row row{number, line.labels.back(), std::move(line.words)};
  for (const std::string& word : row.words) {
    const std::optional<SmiCell> cell = SmiCell::Parse(word);
    if (!cell) break;
    row.cells.push_back(*cell);
  }
  return row;
}

bool IsHeader(const SmiLine& line) {
  return !line.is_row() && line.labels.size() > (line.mentions_affinity ? 0U : 1U);
}

// Without the "gpu01:" that pdsh puts before every line, which shows itself before the header.
std::vector<SmiLine> ParseLines(std::string_view text) {
  std::set<std::string_view> hosts;
  std::vector<SmiLine> lines;
  for (std::string_view content : absl::StrSplit(text, '\n')) {
    content = absl::StripLeadingAsciiWhitespace(content);
    const std::string_view first = content.substr(0, content.find_first_of(" \t"));
    const std::string_view rest = content.substr(first.size());
    if (first.ends_with(':') && IsHeader(SmiLine::Parse(rest))) hosts.insert(first);
    lines.push_back(SmiLine::Parse(hosts.contains(first) ? rest : content));
  }
  return lines;
}

// The index of the header, or 0. A prompt or a note above it may pass for a row with one entry.
size_t SkipPreamble(const std::vector<SmiLine>& lines) {
  size_t start = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].is_row() && ToRow(0, lines[i]).cells.size() > 1) break;
    if (!IsHeader(lines[i])) continue;
    start = i;
    if (lines[i].mentions_affinity) break;
  }
  return start;
}

// The header is the last line with labels before the first row.
absl::StatusOr<Matrix> FindMatrix(std::string_view text) {
  Matrix matrix;
  std::vector<SmiLine> lines = ParseLines(text);
  for (size_t i = SkipPreamble(lines); i < lines.size(); ++i) {
    const int number = static_cast<int>(i) + 1;
    SmiLine& line = lines[i];
    if (!line.is_row()) {
      if (!matrix.rows.empty() || line.labels.empty()) continue;
      // A first row that is cut off after its label is no header.
      if (matrix.columns.size() > 1 && !IsHeader(line)) continue;
      GRADKV_RETURN_IF_ERROR(CheckGpuCount(number, line.labels.size()));
      matrix.header_line = number;
      matrix.columns = std::move(line.labels);
      continue;
    }
    Row row = ToRow(number, std::move(line));
    const bool complete = !matrix.columns.empty() && matrix.rows.size() >= matrix.columns.size();
    if (complete && row.cells.size() < matrix.columns.size()) continue;  // Prose, or another table.
    if (complete) {
      return LineError(number, std::format("the matrix of line {} has no more rows; keep one "
                                           "matrix, with its whole header",
                                           matrix.header_line));
    }
    matrix.rows.push_back(std::move(row));
    GRADKV_RETURN_IF_ERROR(CheckGpuCount(number, matrix.rows.size()));
  }
  return matrix;
}

// With no header, only a square matrix is known to be whole.
absl::Status SupplyHeader(Matrix& matrix) {
  if (matrix.rows.empty()) {
    return absl::InvalidArgumentError("the output of nvidia-smi has no row for a GPU");
  }
  if (const Row& first = matrix.rows.front(); first.cells.size() != matrix.rows.size()) {
    return LineError(first.line, "the matrix is cut off: the header above this row is missing");
  }
  matrix.header_line = matrix.rows.front().line;
  for (const Row& row : matrix.rows) matrix.columns.push_back(row.gpu);
  return absl::OkStatus();
}

absl::Status CheckRow(const Matrix& matrix, size_t index) {
  const Row& row = matrix.rows[index];
  const Row& first = matrix.rows.front();
  const auto error = [&](std::string_view cause) { return LineError(row.line, cause); };
  if (row.gpu != matrix.columns[index]) {
    return error(std::format("the row of GPU{} stands where line {} calls for that of GPU{}",
                             row.gpu, matrix.header_line, matrix.columns[index]));
  }
  const size_t entries = std::max(matrix.columns.size(), first.cells.size());
  if (row.cells.size() < entries && row.affinity().empty()) {
    return error(
        std::format("the row is cut off after {} of {} entries", row.cells.size(), entries));
  }
  if (row.cells.size() < entries) {
    return error(std::format("entry {} of {}, {}, is not X, NV#, PIX, PXB, PHB, NODE or SYS",
                             row.cells.size() + 1, entries, Quoted(row.affinity())));
  }
  if (row.cells.size() > entries) {
    return error(std::format("the row has {} entries, but line {} has {}", row.cells.size(),
                             first.line, entries));
  }
  if (!row.cells[index].self || std::ranges::count(row.cells, true, &SmiCell::self) != 1) {
    return error(std::format("X belongs in entry {} and nowhere else", index + 1));
  }
  for (size_t other = 0; other < index; ++other) {
    const Row& mirror = matrix.rows[other];
    if (row.cells[other] == mirror.cells[index]) continue;
    return AsymmetryError(row.line, row.gpu, mirror.gpu, row.words[other], mirror.line,
                          mirror.words[index]);
  }
  return absl::OkStatus();
}

absl::Status CheckMatrix(const Matrix& matrix) {
  if (std::ranges::adjacent_find(matrix.columns, std::greater_equal()) != matrix.columns.end()) {
    return LineError(matrix.header_line, "the header must list the GPUs in rising order");
  }
  for (size_t i = 0; i < matrix.rows.size(); ++i) GRADKV_RETURN_IF_ERROR(CheckRow(matrix, i));
  if (matrix.rows.size() == matrix.columns.size()) return absl::OkStatus();
  return LineError(matrix.rows.empty() ? matrix.header_line : matrix.rows.back().line,
                   std::format("the matrix is cut off: it has {} GPUs but ends after {} rows",
                               matrix.columns.size(), matrix.rows.size()));
}

// An NVLink hides the PCIe path between its GPUs. They are taken to share a CPU if their affinity
// is the same, unless that would join two devices that the matrix puts on different ones.
void GuessSharedCpus(const std::vector<Row>& rows, Grid<Distance>& distances) {
  const std::vector<int> groups = GroupsWithin(distances, Distance::kCpu);
  Grid<bool> apart(groups.size(), std::vector<bool>(groups.size()));  // By group.
  for (size_t a = 0; a < groups.size(); ++a) {
    for (size_t b = 0; b < groups.size(); ++b) {
      if (distances[a][b] == Distance::kSockets) apart[groups[a]][groups[b]] = true;
    }
  }
  std::vector<int> leaders;  // The first GPU of each CPU. `apart` has all that its members have.
  for (int gpu = 0; std::cmp_less(gpu, rows.size()); ++gpu) {
    if (groups[gpu] != gpu) continue;
    const auto leader = std::ranges::find_if(leaders, [&](int other) {
      return !apart[other][gpu] && rows[other].affinity() == rows[gpu].affinity();
    });
    if (leader == leaders.end()) {
      leaders.push_back(gpu);
      continue;
    }
    distances[gpu][*leader] = distances[*leader][gpu] = Distance::kCpu;
    for (size_t other = 0; other < groups.size(); ++other) {
      if (apart[gpu][other]) apart[*leader][other] = true;
    }
  }
}

Hardware ToHardware(const std::vector<Row>& rows) {
  Hardware hardware = Hardware::WithGpus(rows.size());
  hardware.nvlinks_may_be_switched = true;
  const size_t devices = std::min(rows.front().cells.size(), 2 * kMaxGpus);
  Grid<Distance> distances(devices, std::vector(devices, Distance::kUnknown));
  for (size_t a = 0; a < rows.size(); ++a) {
    hardware.gpus[a].number = rows[a].gpu;
    for (size_t b = 0; b < devices; ++b) {
      const SmiCell& cell = rows[a].cells[b];
      distances[a][b] = distances[b][a] = cell.distance;
      if (b >= rows.size() || cell.nvlinks == 0) continue;
      hardware.nvlinks[a][b] = cell.nvlinks;
      hardware.pcie_doubt = "where NV# hides a PCIe path, it follows from NICs and CPU affinity";
    }
  }
  GuessSharedCpus(rows, distances);
  InferPcieTree(distances, hardware);
  return hardware;
}

}  // namespace

bool LooksLikeNvidiaSmi(std::string_view text) {
  const auto is_link = [](const std::string& word) { return word != "X" && SmiCell::Parse(word); };
  for (const std::string_view content : absl::StrSplit(text, '\n')) {
    const SmiLine line = SmiLine::Parse(content.substr(0, content.find('#')));
    if (line.mentions_affinity || std::ranges::any_of(line.words, is_link)) return true;
  }
  return false;
}

absl::StatusOr<Hardware> ParseNvidiaSmi(std::string_view text) {
  GRADKV_ASSIGN_OR_RETURN(Matrix matrix, FindMatrix(text));
  if (matrix.columns.empty()) GRADKV_RETURN_IF_ERROR(SupplyHeader(matrix));
  GRADKV_RETURN_IF_ERROR(CheckMatrix(matrix));
  return ToHardware(matrix.rows);
}

}  // namespace gradkv
