#ifndef GRADKV_SERVER_LOCAL_PIECES_H_
#define GRADKV_SERVER_LOCAL_PIECES_H_

#include <cstddef>
#include <vector>

#include "server/local/local_pass.h"
#include "topology/plan/plan.h"

namespace gradkv {

// A range of a pass's bytes, and the tree that it takes.
struct Piece {
  const LocalPass* pass;
  const Tree* tree;
  size_t offset;
  size_t bytes;
};

// What a piece may use on each GPU of its tree: for its own value, and for those of the children.
inline constexpr size_t kScratchBytes = size_t{8} << 20;

// The largest piece that fits there, which is from an eighth to a half of it.
size_t PieceCapacity(const Tree& tree);

// A tensor of one chunk takes the small tree. Of a larger one, each tree gets its share to within
// one chunk, and the trees take turns, so that the chunks in flight are spread over them.
const Tree& TreeForChunk(const TreePlan& plan, size_t chunk, size_t chunk_count);

// A chunk stays on one tree. A whole tensor is cut into chunks here, as large as every tree takes.
std::vector<Piece> CutIntoPieces(const LocalPass& pass, const TreePlan& plan);

// Whether they differ only in their sizes, addresses and weights, so that they can travel together.
bool TakeTheSameSteps(const Piece& a, const Piece& b);

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_PIECES_H_
