#ifndef GRADKV_SERVER_LOCAL_CPU_REDUCER_H_
#define GRADKV_SERVER_LOCAL_CPU_REDUCER_H_

#include "server/local/local_pass.h"
#include "server/local/local_reducer.h"
#include "server/local/thread_pool.h"

namespace gradkv {

// Reads every input and writes every output in one SIMD pass.
class CpuReducer final : public LocalReducer {
 public:
  explicit CpuReducer(ThreadPool& pool) : pool_(pool) {}

  void Run(LocalPass pass, Done done) override;

 private:
  ThreadPool& pool_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_CPU_REDUCER_H_
