#ifndef GRADKV_TESTS_DOUBLES_EVENTS_H_
#define GRADKV_TESTS_DOUBLES_EVENTS_H_

#include <memory>
#include <mutex>
#include <utility>

#include "tests/doubles/machine.h"
#include "tests/doubles/shareable.h"
#include "tests/doubles/streams.h"

namespace gradkv::doubles {

class Event {
 public:
  static CUevent Create(Gpu& gpu, unsigned flags);
  static CUevent Import(Gpu& gpu, const Shareable::Handle& handle);  // Null if that fails.
  static void Destroy(CUevent handle);
  static std::shared_ptr<Event> Find(CUevent handle);

  Event(Gpu& gpu, std::shared_ptr<Shareable> shared) : gpu_(gpu), shared_(std::move(shared)) {}

  Gpu& gpu() const { return gpu_; }

  Shareable::Handle Export() const;
  void Record(Stream& stream);
  bool Reached();
  void Await();

  // Makes the stream's later work wait for the latest Record().
  void Hold(Stream& stream);

 private:
  Stream::Point Latest();

  Gpu& gpu_;
  const std::shared_ptr<Shareable> shared_;  // Of an interprocess event.

  // The latest Record() in this process.
  std::mutex mutex_;
  Stream::Point point_;
};

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_EVENTS_H_
