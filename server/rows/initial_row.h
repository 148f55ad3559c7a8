#ifndef GRADKV_SERVER_ROWS_INITIAL_ROW_H_
#define GRADKV_SERVER_ROWS_INITIAL_ROW_H_

#include <cstddef>
#include <cstdint>

#include "tensor/dtype.h"
#include "tensor/rule.h"

namespace gradkv {

// Writes what an unseen row holds. Each element depends on `init`, the id and its column alone, and
// has the same bits on every CPU. Checkpoints leave such rows out, so they can never change.
void FillInitialRow(const RowInit& init, int64_t id, DType dtype, size_t width, std::byte* row);

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_INITIAL_ROW_H_
