#include "tests/server/scripting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <span>
#include <utility>

namespace gradkv {

Ticket Send(Simulation& job, int rank, Verb verb, const std::string& name, const Values& values) {
  return job.Submit(rank, MakeCall(verb, name, values.size()), values);
}

Ticket Send(Simulation& job, int rank, Verb verb, const std::string& name) {
  return job.Submit(rank, MakeCall(verb, name));
}

void CreateKey(Simulation& job, const std::string& name, const Values& values,
               const UpdateRule& rule) {
  ASSERT_THAT(Await(job, job.Submit(0, InitCall(name, std::ssize(values), rule), values)),
              Succeeded());
}

void CreateTable(Simulation& job, const std::string& name, const UpdateRule& rule) {
  Call call = InitCall(name, 1, rule);
  call.table.emplace();
  ASSERT_THAT(Await(job, job.Submit(0, std::move(call))), Succeeded());
}

Ticket Await(Simulation& job, Ticket ticket) {
  job.Run();
  return ticket;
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

Call CheckpointCall(Verb verb, const std::string& folder) {
  Call call = MakeCall(verb, "checkpoint");
  call.checkpoint.set_folder(folder);
  return call;
}

Ticket SendRows(Simulation& job, int rank, Verb verb, const std::string& name, const Ids& ids,
                const Values& rows, double weight) {
  Call call = MakeCall(verb, name, 0);
  call.weight = weight;
  call.tensor = verb == Verb::kPushRows ? TensorSpec{DType::kFloat32, {std::ssize(ids), 1}}
                                        : TensorSpec{DType::kInt64, {std::ssize(ids)}};
  Values bytes(2 * ids.size());
  std::ranges::copy(std::as_bytes(std::span(ids)),
                    std::as_writable_bytes(std::span(bytes)).begin());
  bytes.insert(bytes.end(), rows.begin(), rows.end());
  return job.Submit(rank, std::move(call), bytes);
}

}  // namespace gradkv
