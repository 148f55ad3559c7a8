#ifndef GRADKV_TESTS_END_TO_END_PROCESS_H_
#define GRADKV_TESTS_END_TO_END_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <vector>

namespace gradkv {

using Words = std::vector<std::string>;

// A child whose output goes to a file. It is killed, with its own children, when this object goes,
// and dies with the thread that started it.
class Process {
 public:
  Process(const Words& command, std::string output_file);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Not to its children. Returns when the process has stopped or ended, unless it is SIGCONT.
  void Signal(int signal) const;

  int Wait() const;  // The exit code.
  bool Exited() const;
  std::string Output() const;

 private:
  const std::string output_file_;
  pid_t pid_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_PROCESS_H_
