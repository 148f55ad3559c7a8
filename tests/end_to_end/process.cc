#include "tests/end_to_end/process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/log/check.h"
#include "cli/launch/process.h"

namespace gradkv {
namespace {

// Leaves the child unreaped, so that no other process can get its id.
siginfo_t Peek(pid_t pid, int events) {
  siginfo_t info = {};
  PCHECK(TEMP_FAILURE_RETRY(waitid(P_PID, pid, &info, events | WNOWAIT)) == 0);
  return info;
}

}  // namespace

Process::Process(const Words& command, std::string output_file)
    : output_file_(std::move(output_file)) {
  const int output = open(output_file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  PCHECK(output >= 0);
  pid_ = cli::Spawn({.words = command}, output, output).value();
  close(output);
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::Signal(int signal) const {
  PCHECK(kill(pid_, signal) == 0);
  if (signal != SIGCONT) Peek(pid_, signal == SIGSTOP ? WEXITED | WSTOPPED : WEXITED);
}

int Process::Wait() const {
  const siginfo_t info = Peek(pid_, WEXITED);
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

bool Process::Exited() const { return Peek(pid_, WEXITED | WNOHANG).si_pid != 0; }

std::string Process::Output() const {
  std::ostringstream text;
  text << std::ifstream(output_file_).rdbuf();
  return text.str();
}

}  // namespace gradkv
