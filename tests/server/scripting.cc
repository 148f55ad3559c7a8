#include "tests/server/scripting.h"

#include <gtest/gtest.h>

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
  ASSERT_THAT(Await(job, job.Submit(0, InitTableCall(name, rule))), Succeeded());
}

Ticket Await(Simulation& job, Ticket ticket) {
  job.Run();
  return ticket;
}

Call CheckpointCall(Verb verb, const std::string& folder) {
  Call call = MakeCall(verb, "checkpoint");
  call.checkpoint.set_folder(folder);
  return call;
}

Ticket SendRows(Simulation& job, int rank, Verb verb, const std::string& name, const Ids& ids,
                const Values& rows, double weight) {
  return job.Submit(rank, RowsCall(verb, name, ids, weight), PackRows(ids, rows));
}

}  // namespace gradkv
