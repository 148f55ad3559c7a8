#ifndef GRADKV_TESTS_SERVER_CALLS_H_
#define GRADKV_TESTS_SERVER_CALLS_H_

// What every simulation does with a protocol's calls, answers and tasks.

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/protocol/actions.h"
#include "server/protocol/call.h"

namespace gradkv {

using Values = std::vector<float>;
using Ids = std::vector<int64_t>;

// A call as its worker sees it.
struct Outcome {
  bool done() const { return reply.has_value(); }
  absl::Status status() const;  // Unknown while it is not done.

  std::optional<v1::Reply> reply;
  Values values;  // What it returned, as float32.
};
using Ticket = std::shared_ptr<const Outcome>;

MATCHER_P2(Failed, code, message, "") {
  *result_listener << arg->status();
  return arg->status().code() == code &&
         ::testing::Matches(message)(std::string(arg->status().message()));
}

MATCHER(Succeeded, "") {
  *result_listener << arg->status();
  return arg->status().ok();
}

// A call's buffers. They are overwritten as soon as it is answered, as a client may do.
class Loan {
 public:
  Loan() = default;
  Loan(Call& call, const Values& values);

  Outcome End(v1::Reply reply) const;

 private:
  Buffer buffer_;
  bool is_output_ = false;
};

// A float32 call on `name`.
Call MakeCall(Verb verb, const std::string& name = "", std::optional<int64_t> size = std::nullopt);
Call InitCall(const std::string& name, int64_t size, const UpdateRule& rule);
Call SetOptimizerCall(const std::string& name, const Optimizer& optimizer);

// For a table of width 1. Only a push has rows.
Call InitTableCall(const std::string& name, const UpdateRule& rule);
Call RowsCall(Verb verb, const std::string& name, const Ids& ids, double weight = 1);
Values PackRows(const Ids& ids, const Values& rows = {});

Values ToValues(const absl::Cord& data);

// Does the task's work, and frees what the work holds.
void RunTask(Actions::Task& task);

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_CALLS_H_
