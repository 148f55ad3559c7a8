#ifndef GRADKV_TESTS_SERVER_SCRIPTING_H_
#define GRADKV_TESTS_SERVER_SCRIPTING_H_

// Short forms of the calls that scripted tests make.

#include <string>

#include "tests/server/simulation.h"

namespace gradkv {

Ticket Send(Simulation& job, int rank, Verb verb, const std::string& name, const Values& values);
Ticket Send(Simulation& job, int rank, Verb verb, const std::string& name = "");

// These run the simulation.
void CreateKey(Simulation& job, const std::string& name, const Values& values,
               const UpdateRule& rule = {});
void CreateTable(Simulation& job, const std::string& name, const UpdateRule& rule = {});
Ticket Await(Simulation& job, Ticket ticket);

Call CheckpointCall(Verb verb, const std::string& folder = "run");

// For a table of width 1. Only a push has rows.
Ticket SendRows(Simulation& job, int rank, Verb verb, const std::string& name, const Ids& ids,
                const Values& rows = {}, double weight = 1);

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_SCRIPTING_H_
