#include "tests/server/calls.h"

#include <algorithm>
#include <span>
#include <utility>
#include <variant>

#include "absl/log/check.h"
#include "absl/synchronization/notification.h"
#include "proto/convert.h"
#include "server/local/cpu_reducer.h"

namespace gradkv {

absl::Status Outcome::status() const {
  return reply ? FromProto(reply->error()) : absl::UnknownError("not answered");
}

Loan::Loan(Call& call, const Values& values)
    : buffer_(Buffer::Allocate(values.size() * sizeof(float))),
      is_output_(call.verb == Verb::kAllReduce || call.verb == Verb::kPushPull) {
  std::ranges::copy(std::as_bytes(std::span(values)), buffer_.data());
  if (call.weight > 0) call.input = buffer_;
  if (is_output_) call.output = buffer_;
}

Outcome Loan::End(v1::Reply reply) const {
  Values values = ToValues(is_output_ && reply.data().empty() ? buffer_.Lend() : reply.data());
  std::fill_n(buffer_.data(), buffer_.size(), std::byte{0xff});
  return {std::move(reply), std::move(values)};
}

Call MakeCall(Verb verb, const std::string& name, std::optional<int64_t> size) {
  return {.verb = verb,
          .name = name,
          .tensor = {DType::kFloat32, {size.value_or(0)}},
          .has_tensor = size.has_value()};
}

Call InitCall(const std::string& name, int64_t size, const UpdateRule& rule) {
  Call call = MakeCall(Verb::kInit, name, size);
  call.rule = rule;
  return call;
}

Call SetOptimizerCall(const std::string& name, const Optimizer& optimizer) {
  Call call = MakeCall(Verb::kSetOptimizer, name);
  call.optimizer = optimizer;
  return call;
}

Call InitTableCall(const std::string& name, const UpdateRule& rule) {
  Call call = InitCall(name, 1, rule);
  call.table.emplace();
  return call;
}

Call RowsCall(Verb verb, const std::string& name, const Ids& ids, double weight) {
  Call call = MakeCall(verb, name, 0);
  call.weight = weight;
  call.tensor = verb == Verb::kPushRows ? TensorSpec{DType::kFloat32, {std::ssize(ids), 1}}
                                        : TensorSpec{DType::kInt64, {std::ssize(ids)}};
  return call;
}

Values PackRows(const Ids& ids, const Values& rows) {
  Values bytes(2 * ids.size());
  std::ranges::copy(std::as_bytes(std::span(ids)),
                    std::as_writable_bytes(std::span(bytes)).begin());
  bytes.insert(bytes.end(), rows.begin(), rows.end());
  return bytes;
}

Values ToValues(const absl::Cord& data) {
  Values values(data.size() / sizeof(float));
  CopyCord(data, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

void RunTask(Actions::Task& task) {
  if (auto* computation = std::get_if<Actions::Computation>(&task.work)) {
    return std::exchange(computation->run, nullptr)();
  }
  static ThreadPool pool(1);
  absl::Notification done;
  CpuReducer(pool).Run(std::get<LocalPass>(std::move(task.work)),
                       [&done](const absl::Status& status) {
                         CHECK_OK(status);
                         done.Notify();
                       });
  done.WaitForNotification();
}

}  // namespace gradkv
