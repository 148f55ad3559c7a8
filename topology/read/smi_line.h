#ifndef GRADKV_TOPOLOGY_READ_SMI_LINE_H_
#define GRADKV_TOPOLOGY_READ_SMI_LINE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topology/pcie_tree.h"

namespace gradkv {

// An entry of the matrix that `nvidia-smi topo -m` prints.
struct SmiCell {
  static std::optional<SmiCell> Parse(std::string_view word);

  bool self = false;
  int nvlinks = 0;
  Distance distance = Distance::kUnknown;  // An NVLink hides it.

  bool operator==(const SmiCell&) const = default;
};

// A line of that output, free of what terminals, Markdown and spreadsheets add.
struct SmiLine {
  static SmiLine Parse(std::string_view text);

  // Whether it has a GPU's label and then entries, which need not all be valid.
  bool is_row() const { return !words.empty(); }

  std::vector<int> labels;         // A header has several; in a row, the last is its own.
  std::vector<std::string> words;  // In a row, what follows the label.
  bool mentions_affinity = false;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_SMI_LINE_H_
