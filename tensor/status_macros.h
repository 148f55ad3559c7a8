#ifndef GRADKV_TENSOR_STATUS_MACROS_H_
#define GRADKV_TENSOR_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define GRADKV_RETURN_IF_ERROR(expression)                                  \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

// GRADKV_ASSIGN_OR_RETURN(const Plan plan, MakePlan()); for an expression that is a StatusOr.
#define GRADKV_ASSIGN_OR_RETURN(target, expression) \
  GRADKV_ASSIGN_OR_RETURN_VIA(GRADKV_PASTE(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define GRADKV_ASSIGN_OR_RETURN_VIA(result, target, expression) \
  auto result = (expression);                                   \
  if (!result.ok()) return result.status();                     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define GRADKV_PASTE(a, b) GRADKV_PASTE_EXPANDED(a, b)
#define GRADKV_PASTE_EXPANDED(a, b) a##b

#endif  // GRADKV_TENSOR_STATUS_MACROS_H_
