#ifndef GRADKV_TESTS_TOPOLOGY_RANDOM_LINKS_H_
#define GRADKV_TESTS_TOPOLOGY_RANDOM_LINKS_H_

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "topology/link_matrix.h"

namespace gradkv {

// Anything from no links at all to a full mesh, with widths of 1 to 3.
inline LinkMatrix RandomLinks(int size, std::mt19937& random) {
  std::bernoulli_distribution linked(static_cast<double>(random() % 5) / 4);
  std::vector<std::vector<size_t>> widths(size, std::vector<size_t>(size));
  std::string text;
  for (int a = 0; a < size; ++a) {
    for (int b = a + 1; b < size; ++b) {
      widths[a][b] = widths[b][a] = linked(random) ? 1 + random() % 3 : 0;
    }
    absl::StrAppend(&text, absl::StrJoin(widths[a], " "), "\n");
  }
  return LinkMatrix::Parse(text).value();
}

}  // namespace gradkv

#endif  // GRADKV_TESTS_TOPOLOGY_RANDOM_LINKS_H_
