#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/doubles/calls.h"

namespace gradkv::doubles {
namespace {

constexpr unsigned kShared = cudaEventInterprocess | cudaEventDisableTiming;

// Two processes that take turns. One exports memory and an event, and the other opens them. It
// must be made before any CUDA call, so only in a death test.
class Pair {
 public:
  template <typename Exporter, typename Importer>
  [[noreturn]] static void Run(Exporter exporter, Importer importer) {
    Pair pair;
    // Whichever side is waiting, the child's end is the parent's.
    std::signal(SIGCHLD, [](int) {
      int status = 0;
      wait(&status);
      std::_Exit(status == 0 ? 0 : 1);
    });
    if (fork() == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      pair.Pass();
      pair.Open();
      importer(pair);
      std::_Exit(0);
    }
    pair.Export();
    exporter(pair);
    while (true) pair.Pass();
  }

  // Returns when the other process has passed too.
  void Pass() {
    const int turn = ++board_->turn;
    while (board_->turn == turn) std::this_thread::yield();
  }

  float* memory = nullptr;
  cudaEvent_t event = nullptr;

 private:
  struct Board {
    std::atomic<int> turn;
    CUipcMemHandle memory;
    CUipcEventHandle event;
  };

  void Export() {
    while (board_->turn == 0) std::this_thread::yield();
    memory = DeviceFloats(0);
    event = NewEvent(0, kShared);
    Ok(cuIpcGetMemHandle(&board_->memory, reinterpret_cast<CUdeviceptr>(memory)));
    Ok(cuIpcGetEventHandle(&board_->event, event));
    Pass();
  }

  void Open() {
    Ok(cudaSetDevice(0));
    Ok(cuIpcOpenMemHandle(reinterpret_cast<CUdeviceptr*>(&memory), board_->memory,
                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    Ok(cuIpcOpenEventHandle(&event, board_->event));
  }

  Board* const board_ = static_cast<Board*>(
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

void Idle(Pair& /*pair*/) {}

void WriteLate(Pair& pair) {
  const cudaStream_t stream = NewStream(0);
  auto gate = Hold(stream);
  Store(9, pair.memory, stream);
  Ok(cudaEventRecord(pair.event, stream));
  pair.Pass();
  gate.reset();
  pair.Pass();
}

TEST(Ipc, CarriesMemoryAndOrder) {
  const auto read = [](Pair& pair) {
    Require(cudaEventQuery(pair.event) == cudaErrorNotReady, "too early");
    pair.Pass();
    Ok(cudaEventSynchronize(pair.event));
    Ok(cudaStreamWaitEvent(nullptr, pair.event, 0));
    Require(Load(pair.memory, nullptr) == 9, "wrong value");
  };
  EXPECT_EXIT(Pair::Run(read, WriteLate), testing::ExitedWithCode(0), "");
}

TEST(Ipc, AForeignEventIsPolledFirst) {
  const auto wait = [](Pair& pair) { cudaStreamWaitEvent(nullptr, pair.event, 0); };
  EXPECT_DEATH(Pair::Run(wait, WriteLate), "must be polled");
}

TEST(Ipc, TheImporterLetsGoFirst) {
  const auto free = [](Pair& pair) { cudaFree(pair.memory), cudaEventDestroy(pair.event); };
  const auto read = [](Pair& pair) { pair.Pass(), Load(pair.memory, nullptr); };
  const auto record = [](Pair& pair) { pair.Pass(), cudaEventRecord(pair.event, nullptr); };
  const auto close = [](Pair& pair) {
    pair.Pass();
    cuIpcCloseMemHandle(reinterpret_cast<CUdeviceptr>(pair.memory));
  };
  EXPECT_DEATH(Pair::Run(free, read), "after its exporter frees it");
  EXPECT_DEATH(Pair::Run(free, record), "after its exporter destroys it");
  EXPECT_DEATH(Pair::Run(free, close), "closed before its memory is freed");
  EXPECT_DEATH(Pair::Run(Idle, [](Pair& pair) { cudaFree(pair.memory); }), "call that matches");
}

TEST(Ipc, CanBeMadeToFail) {
  EXPECT_DEATH((setenv("GRADKV_DOUBLE_FAIL", "ipc-open", 1), Pair::Run(Idle, Idle)), "call of the");
  EXPECT_DEATH((setenv("GRADKV_DOUBLE_FAIL", "ipc-export", 1), Pair::Run(Idle, Idle)), "call of");
}

TEST(Ipc, HandlesAreForOtherProcesses) {
  CUipcMemHandle memory = {};
  CUipcEventHandle event = {};
  auto address = reinterpret_cast<CUdeviceptr>(DeviceFloats(0));
  cudaEvent_t shared = NewEvent(0, kShared);
  EXPECT_DEATH(cuIpcGetMemHandle(&memory, address + 4), "only the base");
  Ok(cuIpcGetMemHandle(&memory, address));
  Ok(cuIpcGetEventHandle(&event, shared));
  EXPECT_DEATH(cuIpcOpenMemHandle(&address, memory, 0), "in its own process");
  EXPECT_DEATH(cuIpcOpenEventHandle(&shared, event), "in its own process");
}

TEST(Ipc, EventsNeedBothFlags) {
  CUipcEventHandle handle = {};
  EXPECT_DEATH(NewEvent(0, cudaEventInterprocess), "must have timing disabled");
  EXPECT_DEATH(cuIpcGetEventHandle(&handle, NewEvent(0)), "with the interprocess flag");
}

TEST(Ipc, AForkedChildHasNoCuda) {
  const auto use_in_child = [] {
    const cudaStream_t stream = NewStream(0);
    if (fork() == 0) cudaStreamQuery(stream);
    wait(nullptr);
    std::_Exit(1);
  };
  EXPECT_DEATH(use_in_child(), "a forked child");
}

}  // namespace
}  // namespace gradkv::doubles
