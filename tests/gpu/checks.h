#ifndef GRADKV_TESTS_GPU_CHECKS_H_
#define GRADKV_TESTS_GPU_CHECKS_H_

#include <cstddef>

namespace gradkv::check {

// These use GPU 0 in this process.
void CheckKernels();
void MeasureAdd(size_t bytes);
void MeasureStagingDown(size_t bytes);
void MeasureStagingUp(size_t bytes);

struct Workload {
  size_t bytes;   // Of the largest tensor.
  int gpus;       // Rank r uses GPU r modulo this. With 0, all ranks use the CPU.
  int cpu_every;  // Unless it is 0, so does each rank that is a multiple of this.
};

// These are workers of a `gradkv launch`.
void Work(const Workload& workload);

// Each rank also runs a job of its own with a Victim, in a child process, while the launch's job
// goes on.
void Survive(const Workload& workload);
[[noreturn]] void Victim(const Workload& workload);

}  // namespace gradkv::check

#endif  // GRADKV_TESTS_GPU_CHECKS_H_
