#ifndef GRADKV_TESTS_SERVER_ROWS_LISTS_H_
#define GRADKV_TESTS_SERVER_ROWS_LISTS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "server/rows/row_list.h"
#include "server/rows/row_table.h"
#include "tensor/kernels.h"

namespace gradkv {

inline std::byte* BytesOf(std::string& text) { return reinterpret_cast<std::byte*>(text.data()); }

inline std::string Encode(DType dtype, const std::vector<float>& values) {
  std::string bytes(values.size() * ElementSize(dtype), 0);
  ConvertFromFloat(values.data(), values.size(), dtype, BytesOf(bytes));
  return bytes;
}

inline std::vector<float> Decode(DType dtype, std::string bytes) {
  std::vector<float> values(bytes.size() / ElementSize(dtype));
  ConvertToFloat(dtype, BytesOf(bytes), values.size(), values.data());
  return values;
}

// At an odd address.
inline RowList ListOf(const std::vector<int64_t>& ids, const std::string& rows = "") {
  const auto id_bytes = std::as_bytes(std::span(ids));
  const size_t size = id_bytes.size() + rows.size();
  const Buffer bytes = Buffer::Allocate(size + 1).Slice(1, size);
  std::ranges::copy(std::as_bytes(std::span(rows)), std::ranges::copy(id_bytes, bytes.data()).out);
  return {bytes, ids.empty() ? 0 : rows.size() / ids.size()};
}

inline std::string RowsOf(const RowList& list) {
  return {reinterpret_cast<const char*>(list.rows()), list.count() * list.row_bytes};
}

inline std::string ReadRows(const RowTable& table, const TensorSpec& row,
                            const std::vector<int64_t>& ids) {
  std::string rows(ids.size() * row.bytes(), 0);
  table.Read(ListOf(ids), BytesOf(rows));
  return rows;
}

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_ROWS_LISTS_H_
