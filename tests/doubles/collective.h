#ifndef GRADKV_TESTS_DOUBLES_COLLECTIVE_H_
#define GRADKV_TESTS_DOUBLES_COLLECTIVE_H_

// The arithmetic of NCCL's collectives.

#include <nccl.h>

#include <cstddef>
#include <span>

namespace gradkv::doubles {

// What all ranks' calls must agree on.
struct Collective {
  enum class Kind { kAllReduce, kReduce, kBroadcast };

  Kind kind;
  size_t count;
  ncclDataType_t type;
  int root;
  bool premultiplied;

  bool operator==(const Collective&) const = default;

  size_t bytes() const;
  bool Sends(int rank) const { return kind != Kind::kBroadcast || rank == root; }
  bool Receives(int rank) const { return kind != Kind::kReduce || rank == root; }
};

// One rank's buffers, as the CPU finds them. Null where it does not send or receive.
struct Share {
  const void* input = nullptr;
  void* output = nullptr;
  double factor = 1;
};

double ReadScalar(ncclDataType_t type, const void* scalar);

// As in NCCL, every product and partial sum is rounded to the type.
void Compute(const Collective& collective, std::span<const Share> shares);

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_COLLECTIVE_H_
