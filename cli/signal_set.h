#ifndef GRADKV_CLI_SIGNAL_SET_H_
#define GRADKV_CLI_SIGNAL_SET_H_

#include <csignal>
#include <span>

namespace gradkv::cli {

inline sigset_t SignalSet(std::span<const int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// Holds the signals for sigwait or a signalfd, in this thread and the threads that it starts.
inline sigset_t BlockSignals(std::span<const int> signals) {
  const sigset_t set = SignalSet(signals);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SIGNAL_SET_H_
