#include "topology/read/link_matrix.h"

#include <algorithm>
#include <format>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensor/status_macros.h"
#include "topology/read/text.h"

namespace gradkv {
namespace {

using Cells = std::vector<std::string_view>;

std::string_view StripSeparators(std::string_view text) {
  constexpr std::string_view kSeparators = " \t,;";
  text.remove_prefix(std::min(text.find_first_not_of(kSeparators), text.size()));
  return text.substr(0, text.find_last_not_of(kSeparators) + 1);
}

// Takes "GPU3", "gpu 3" or "GPU3:" from the front of `text`.
std::optional<size_t> ConsumeLabel(std::string_view& text) {
  if (!absl::StartsWithIgnoreCase(text, "GPU")) return std::nullopt;
  std::string_view rest = text.substr(3);
  absl::ConsumePrefix(&rest, " ");
  const std::string_view digits = rest.substr(0, rest.find_first_of(" \t,;:"));
  size_t gpu = 0;
  if (!absl::SimpleAtoi(digits, &gpu)) return std::nullopt;
  text = StripSeparators(absl::StripPrefix(rest.substr(digits.size()), ":"));
  return gpu;
}

// Empty unless the line is all labels, after a corner cell such as "GPU" or "from/to".
std::vector<size_t> ColumnLabels(std::string_view line) {
  std::vector<size_t> labels;
  if (std::string_view probe = line; !ConsumeLabel(probe)) {
    line = StripSeparators(line.substr(std::min(line.find_first_of(" \t,;"), line.size())));
  }
  while (const std::optional<size_t> gpu = ConsumeLabel(line)) labels.push_back(*gpu);
  return line.empty() ? labels : std::vector<size_t>();
}

// A row has one kind of separator, so that the decimal comma of "0;1,5" or "0 1,5" is an error
// and not a further column.
Cells SplitRow(std::string_view row) {
  for (const char separator : {';', ','}) {
    if (!absl::StrContains(row, separator)) continue;
    Cells cells = absl::StrSplit(row, separator);
    for (std::string_view& cell : cells) cell = absl::StripAsciiWhitespace(cell);
    return cells;
  }
  return absl::StrSplit(row, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

// Takes the lines that are not blank, in order.
class MatrixReader {
 public:
  absl::Status AddLine(int number, std::string_view line) {
    line_ = number;
    if (columns_ == 0) {
      if (const std::vector<size_t> labels = ColumnLabels(line); !labels.empty()) {
        return AddHeader(labels);
      }
    }
    if (const std::optional<size_t> gpu = ConsumeLabel(line)) {
      GRADKV_RETURN_IF_ERROR(CheckLabel(*gpu, rows_.size()));
    }
    return AddRow(SplitRow(line));
  }

  absl::StatusOr<Grid<double>> Finish() && {
    if (columns_ == 0) return absl::InvalidArgumentError("there is no topology in the text");
    if (rows_.size() < columns_) {
      return Error(std::format("the matrix is cut off: it has {} columns but ends after {} rows",
                               columns_, rows_.size()));
    }
    return std::move(rows_);
  }

 private:
  absl::Status Error(std::string_view cause) const { return LineError(line_, cause); }

  absl::Status CheckLabel(size_t gpu, size_t expected) const {
    if (gpu == expected) return absl::OkStatus();
    return Error(std::format("the label GPU{} stands where GPU{} belongs; list the GPUs in order",
                             gpu, expected));
  }

  absl::Status SetColumns(size_t count) {
    GRADKV_RETURN_IF_ERROR(CheckGpuCount(line_, count));
    columns_ = count;
    first_line_ = line_;
    return absl::OkStatus();
  }

  absl::Status AddHeader(const std::vector<size_t>& labels) {
    for (size_t i = 0; i < labels.size(); ++i) GRADKV_RETURN_IF_ERROR(CheckLabel(labels[i], i));
    return SetColumns(labels.size());
  }

  absl::Status AddRow(const Cells& cells) {
    std::vector<double> row;
    for (const std::string_view cell : cells) {
      GRADKV_ASSIGN_OR_RETURN(const double width, ParseCell(cell, row.size()));
      row.push_back(width);
    }
    if (columns_ == 0) GRADKV_RETURN_IF_ERROR(SetColumns(row.size()));
    if (row.size() != columns_) {
      return Error(std::format("the row has {} entries, but line {} has {}", row.size(),
                               first_line_, columns_));
    }
    if (rows_.size() == columns_) {
      return Error(std::format("the matrix has {} columns, so this row is one too many", columns_));
    }
    GRADKV_RETURN_IF_ERROR(CheckSymmetry(row));
    rows_.push_back(std::move(row));
    row_lines_.push_back(line_);
    return absl::OkStatus();
  }

  absl::StatusOr<double> ParseCell(std::string_view cell, size_t column) const {
    const bool diagonal = column == rows_.size();
    double width = 0;
    if (absl::SimpleAtod(cell, &width) && (diagonal || IsAmount(width))) {
      return diagonal ? 0 : width;
    }
    std::string cause = "is not 0 or a number " + AmountRange() + " (a comment starts with #)";
    if (cell == "X" || cell == "x" || cell == "-") {
      if (diagonal) return 0;
      cause = "is off the diagonal; write 0 for no direct link";
    } else if (cell.empty()) {
      cause = "is empty; write 0 for no direct link";
    } else if (cell.find_first_not_of("0123456789.,Xx- \t") == std::string_view::npos &&
               cell.find_first_of(", \t") != std::string_view::npos) {
      cause = "is ambiguous; use one kind of separator in a row, and a point for decimals";
    }
    return Error(std::format("entry {}, {}, {}", column + 1, Quoted(cell), cause));
  }

  absl::Status CheckSymmetry(const std::vector<double>& row) const {
    const int gpu = static_cast<int>(rows_.size());
    for (int other = 0; other < gpu; ++other) {
      if (row[other] == rows_[other][gpu]) continue;
      return AsymmetryError(line_, gpu, other, absl::StrCat(row[other]), row_lines_[other],
                            absl::StrCat(rows_[other][gpu]));
    }
    return absl::OkStatus();
  }

  int line_ = 0;
  size_t columns_ = 0;
  int first_line_ = 0;  // The one that set `columns_`.
  Grid<double> rows_;
  std::vector<int> row_lines_;
};

}  // namespace

absl::StatusOr<Hardware> ParseLinkMatrix(std::string_view text) {
  const std::string plain = absl::StrReplaceAll(text, {{"\"", ""}});
  MatrixReader reader;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    const std::string_view content = StripSeparators(line.substr(0, line.find('#')));
    if (content.empty() || content.starts_with("```")) continue;
    GRADKV_RETURN_IF_ERROR(reader.AddLine(number, content));
  }
  GRADKV_ASSIGN_OR_RETURN(Grid<double> links, std::move(reader).Finish());
  Hardware hardware = Hardware::WithGpus(links.size());
  hardware.nvlinks = std::move(links);
  hardware.pcie_doubt = "each GPU has a PCIe link of its own to one CPU";
  return hardware;
}

}  // namespace gradkv
