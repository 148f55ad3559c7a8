#include "cli/launch/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cli/signal_set.h"

namespace gradkv::cli {
namespace {

std::vector<std::string> Environment(const std::map<std::string, std::string>& overrides) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!overrides.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : overrides) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

// Runs between fork and exec in the child of a process with threads, so it may not allocate.
bool PrepareChild(pid_t parent, bool reads_stdin, int stdout_fd, int stderr_fd) {
  const sigset_t none = SignalSet({});
  return setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
         (reads_stdin || dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0) &&
         dup2(stdout_fd, STDOUT_FILENO) >= 0 && dup2(stderr_fd, STDERR_FILENO) >= 0 &&
         sigprocmask(SIG_SETMASK, &none, nullptr) == 0;
}

// 0 if the process is gone.
pid_t ParentOf(const std::filesystem::path& proc_entry) {
  std::ifstream status(proc_entry / "status");
  pid_t parent = 0;
  for (std::string line; std::getline(status, line);) {
    std::string_view text = line;
    if (absl::ConsumePrefix(&text, "PPid:") && absl::SimpleAtoi(text, &parent)) break;
  }
  return parent;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const Command& command, int stdout_fd, int stderr_fd) {
  std::vector<std::string> words = command.words;
  std::vector<std::string> environment = Environment(command.environment);
  const std::vector<char*> argv = NullTerminated(words);
  const std::vector<char*> envp = NullTerminated(environment);
  const std::string failure = absl::StrCat("cannot run \"", words[0], "\"");

  // Carries the child's errno, or closes when its exec succeeds.
  std::array<int, 2> report{};
  if (pipe2(report.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, failure);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    if (PrepareChild(parent, command.reads_stdin, stdout_fd, stderr_fd)) {
      execvpe(argv[0], argv.data(), envp.data());
    }
    const int error = errno;
    _exit(write(report[1], &error, sizeof(error)) < 0 ? 1 : 0);
  }
  int error = errno;
  close(report[1]);
  const bool started = child > 0 && read(report[0], &error, sizeof(error)) == 0;
  close(report[0]);
  if (started) return child;
  if (child > 0) waitpid(child, nullptr, 0);
  return absl::ErrnoToStatus(error, failure);
}

int ExitCode(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string DescribeExit(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with code ", WEXITSTATUS(status));
  return absl::StrCat("was ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)),
                      ")");
}

std::set<pid_t> Children() {
  std::set<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry.path().filename().native(), &pid) && ParentOf(entry) == getpid()) {
      children.insert(pid);
    }
  }
  return children;
}

void KillDescendants(const std::set<pid_t>& spared) {
  std::vector<pid_t> killed;
  do {
    killed.clear();
    for (const pid_t child : Children()) {
      if (!spared.contains(child) && kill(child, SIGKILL) == 0) killed.push_back(child);
    }
    for (const pid_t child : killed) waitpid(child, nullptr, 0);
  } while (!killed.empty());
}

void KillOrphansOf(pid_t child) {
  // Once the group is empty, its number may go to a stranger's.
  const auto in_group = [child](pid_t orphan) { return getpgid(orphan) == child; };
  if (std::ranges::any_of(Children(), in_group)) kill(-child, SIGKILL);
}

absl::StatusOr<std::string> ThisProgram() {
  std::error_code error;
  std::string path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read /proc/self/exe");
  return path;
}

}  // namespace gradkv::cli
