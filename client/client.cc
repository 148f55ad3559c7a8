#include "client/client.h"

#include <atomic>
#include <exception>
#include <iostream>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/batch_calls.h"
#include "client/collective_calls.h"
#include "client/fork.h"
#include "client/key_calls.h"
#include "client/outcome.h"
#include "client/places.h"
#include "client/session.h"
#include "client/settings.h"
#include "client/step_calls.h"
#include "client/table_calls.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {

using client::CheckNotForked;
using client::Launch;
using Inputs = client::KeyCalls::Inputs;
using Outputs = client::KeyCalls::Outputs;
using KeyList = client::KeyCalls::Keys;

struct Client::Impl {
  Impl(client::Settings settings, std::shared_ptr<client::Session> session)
      : settings(std::move(settings)), session(std::move(session)) {}

  // A call on one key is a call on a list of one.
  absl::Status Init(KeyList list, Inputs values, const InitOptions& options) {
    const auto start = [&](const auto& done) { return keys.Init(list, values, options, done); };
    return Launch<void>(nullptr, start).Wait();
  }
  Future<> Push(KeyList list, Inputs xs, std::optional<Outputs> outs, const PushOptions& options) {
    return Launch<void>(failures.get(),
                        [&](const auto& done) { return keys.Push(list, xs, outs, options, done); });
  }
  Future<> Pull(KeyList list, Outputs outs, const CallOptions& options) {
    return Launch<void>(failures.get(),
                        [&](const auto& done) { return keys.Pull(list, outs, options, done); });
  }
  Future<> Delete(KeyList list, const CallOptions& options) {
    return Launch<void>(failures.get(),
                        [&](const auto& done) { return keys.Delete(list, options, done); });
  }
  Future<> SetOptimizer(KeyList list, const Optimizer& optimizer) {
    return Launch<void>(failures.get(),
                        [&](const auto& done) { return keys.SetOptimizer(list, optimizer, done); });
  }

  // For Save and Load, which wait for the other workers. `request` lacks only its timeout.
  absl::StatusOr<client::Answer> Checkpoint(std::string_view call, std::string_view folder,
                                            v1::Request request, const CallOptions& options) const {
    GRADKV_RETURN_IF_ERROR(WithContext(call, client::CheckUtf8("the folder", folder)));
    GRADKV_RETURN_IF_ERROR(WithContext(call, client::CheckTimeout(options.timeout)));
    request.MergeFrom(client::NewRequest(options.timeout));
    const client::Waiting waiting;
    return session->Call(std::move(request), std::string(call));
  }

  absl::Status Close(bool unfinished) {
    closed = true;
    absl::Status status = session->Close(unfinished);
    key_space.lanes().DropSlots();
    collectives.DropSlots();
    places.DropEvents();
    status.Update(failures->FirstUnseen());
    return status;
  }

  const client::Settings settings;
  const std::shared_ptr<client::Session> session;
  client::Places places{session};
  const std::shared_ptr<client::Failures> failures = std::make_shared<client::Failures>();
  client::KeySpace key_space{*session};
  client::KeyCalls keys{*session, places, key_space};
  client::TableCalls tables{places, key_space};
  client::CollectiveCalls collectives{*session, places};
  client::BatchCalls batches{session, collectives, settings.rank.value_or(-1)};
  const std::shared_ptr<client::StepCalls> steps =
      std::make_shared<client::StepCalls>(session, failures);
  const int exceptions_at_start = std::uncaught_exceptions();
  std::atomic<bool> closed = false;
};

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const ConnectOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  GRADKV_ASSIGN_OR_RETURN(client::Settings settings, client::Settings::Resolve(options));
  client::WatchForks();
  GRADKV_ASSIGN_OR_RETURN(auto session, client::Session::Open(settings));
  return absl::WrapUnique(
      new Client(std::make_unique<Impl>(std::move(settings), std::move(session))));
}

Client::Client(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Client::~Client() {
  if (!CheckNotForked().ok()) {
    // Its locks, thread and sockets are the parent's.
    [[maybe_unused]] const Impl* leaked = impl_.release();
    return;
  }
  if (impl_->closed) return;
  const bool unfinished =
      impl_->steps->unfinished() || std::uncaught_exceptions() > impl_->exceptions_at_start;
  if (const absl::Status status = impl_->Close(unfinished); !status.ok()) {
    std::cerr << absl::StrCat("gradkv: ", status.message(), "\n");
  }
}

int Client::rank() const {
  return elastic() ? impl_->steps->rank() : impl_->settings.rank.value_or(-1);
}

int Client::world_size() const {
  return elastic() ? impl_->steps->world_size() : impl_->settings.world_size;
}

bool Client::is_leader() const { return elastic() ? impl_->steps->is_leader() : rank() == 0; }

bool Client::elastic() const { return impl_->settings.elastic; }

absl::Status Client::Init(const Key& key, ConstTensorView value, const InitOptions& options) {
  return impl_->Init({&key, 1}, {&value, 1}, options);
}

Future<> Client::Push(const Key& key, ConstTensorView x, const PushOptions& options) {
  return impl_->Push({&key, 1}, {&x, 1}, std::nullopt, options);
}

Future<> Client::Pull(const Key& key, TensorView out, const CallOptions& options) {
  return impl_->Pull({&key, 1}, {&out, 1}, options);
}

Future<Tensor> Client::Pull(const Key& key, const CallOptions& options) {
  return Launch<Tensor>(impl_->failures.get(),
                        [&](const auto& done) { return impl_->keys.Pull(key, options, done); });
}

Future<> Client::PushPull(const Key& key, ConstTensorView x, TensorView out,
                          const PushOptions& options) {
  return impl_->Push({&key, 1}, {&x, 1}, Outputs{&out, 1}, options);
}

Future<> Client::Delete(const Key& key, const CallOptions& options) {
  return impl_->Delete({&key, 1}, options);
}

Future<> Client::SetOptimizer(const Key& key, const Optimizer& optimizer) {
  return impl_->SetOptimizer({&key, 1}, optimizer);
}

absl::Status Client::Init(const std::vector<Key>& keys, const std::vector<ConstTensorView>& values,
                          const InitOptions& options) {
  return impl_->Init(keys, values, options);
}

Future<> Client::Push(const std::vector<Key>& keys, const std::vector<ConstTensorView>& xs,
                      const PushOptions& options) {
  return impl_->Push(keys, xs, std::nullopt, options);
}

Future<> Client::Pull(const std::vector<Key>& keys, const std::vector<TensorView>& outs,
                      const CallOptions& options) {
  return impl_->Pull(keys, outs, options);
}

Future<> Client::PushPull(const std::vector<Key>& keys, const std::vector<ConstTensorView>& xs,
                          const std::vector<TensorView>& outs, const PushOptions& options) {
  return impl_->Push(keys, xs, outs, options);
}

Future<> Client::Delete(const std::vector<Key>& keys, const CallOptions& options) {
  return impl_->Delete(keys, options);
}

Future<> Client::SetOptimizer(const std::vector<Key>& keys, const Optimizer& optimizer) {
  return impl_->SetOptimizer(keys, optimizer);
}

absl::StatusOr<std::vector<KeyInfo>> Client::Keys() { return impl_->key_space.List(); }

std::optional<GroupUpdate> Client::LastUpdate(const Key& key) const {
  if (!CheckNotForked().ok()) return std::nullopt;
  return impl_->key_space.lanes().Read(key.name).update;
}

Future<KeySnapshot> Client::Snapshot(const std::vector<Key>& keys, const SnapshotOptions& options) {
  return Launch<KeySnapshot>(impl_->failures.get(), [&](const auto& done) {
    return impl_->keys.Snapshot(keys, options, done);
  });
}

absl::Status Client::InitTable(const Key& key, int64_t width, const TableOptions& options) {
  const auto start = [&](const auto& done) {
    return impl_->tables.Init(key, width, options, done);
  };
  return Launch<void>(nullptr, start).Wait();
}

Future<> Client::PushRows(const Key& key, ConstTensorView ids, ConstTensorView rows,
                          const PushOptions& options) {
  return Launch<void>(impl_->failures.get(), [&](const auto& done) {
    return impl_->tables.Push(key, ids, rows, options, done);
  });
}

Future<> Client::PullRows(const Key& key, ConstTensorView ids, TensorView out,
                          const CallOptions& options) {
  return Launch<void>(impl_->failures.get(), [&](const auto& done) {
    return impl_->tables.Pull(key, ids, out, options, done);
  });
}

Future<Tensor> Client::PullRows(const Key& key, ConstTensorView ids, const CallOptions& options) {
  return Launch<Tensor>(impl_->failures.get(), [&](const auto& done) {
    return impl_->tables.Pull(key, ids, options, done);
  });
}

Future<> Client::DeleteRows(const Key& key, ConstTensorView ids, const CallOptions& options) {
  return Launch<void>(impl_->failures.get(), [&](const auto& done) {
    return impl_->tables.Delete(key, ids, options, done);
  });
}

Future<Rows> Client::ExportRows(const Key& key, int part) {
  return Launch<Rows>(impl_->failures.get(),
                      [&](const auto& done) { return impl_->tables.Export(key, part, done); });
}

absl::Status Client::Save(std::string_view folder, const CallOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  v1::Request request;
  request.mutable_save()->set_folder(folder);
  *request.mutable_save()->mutable_positions() = impl_->batches.bookmarks().Save();
  return impl_->Checkpoint("save", folder, std::move(request), options).status();
}

absl::Status Client::Load(std::string_view folder, const CallOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  v1::Request request;
  request.mutable_load()->set_folder(folder);
  GRADKV_ASSIGN_OR_RETURN(const client::Answer answer,
                          impl_->Checkpoint("load", folder, std::move(request), options));
  impl_->batches.bookmarks().Load(answer.reply.positions());
  return WithContext("load", Keys().status());  // For the new keys, and the rounds that went back.
}

Future<> Client::AllReduce(std::string_view name, TensorView x, const AllReduceOptions& options) {
  return Launch<void>(impl_->failures.get(), [&](const auto& done) {
    return impl_->collectives.AllReduce(name, x, options, done);
  });
}

Future<> Client::Barrier(const BarrierOptions& options) {
  return Launch<void>(impl_->failures.get(),
                      [&](const auto& done) { return impl_->collectives.Barrier(options, done); });
}

Future<Tensor> Client::Broadcast(ConstTensorView x, const RootOptions& options) {
  std::optional<ConstTensorView> given;
  if (rank() == options.root) given = std::move(x);
  return Launch<Tensor>(impl_->failures.get(), [&](const auto& done) {
    return impl_->collectives.Broadcast(given, options, done);
  });
}

Future<std::vector<Tensor>> Client::Gather(ConstTensorView x, const RootOptions& options) {
  return Launch<std::vector<Tensor>>(impl_->failures.get(), [&](const auto& done) {
    return impl_->collectives.Gather(x, options, done);
  });
}

absl::StatusOr<Tensor> Client::Empty(const Shape& shape, DType dtype, std::optional<int> gpu) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  GRADKV_RETURN_IF_ERROR(impl_->session->CheckOpen("empty"));
  const TensorSpec spec{dtype, shape};
  GRADKV_RETURN_IF_ERROR(WithContext("empty", spec.Validate()));
  absl::StatusOr<Buffer> buffer = impl_->places.AllocateForCaller(spec.bytes(), gpu);
  if (!buffer.ok()) return WithContext("empty " + spec.ToString(), buffer.status());
  return Tensor(spec, *std::move(buffer));
}

absl::StatusOr<std::unique_ptr<BatchStream>> Client::Batches(std::string_view name,
                                                             const BatchOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  return impl_->batches.Start(name, options);
}

absl::StatusOr<std::unique_ptr<StepStream>> Client::Steps(std::string_view name,
                                                          const StepsOptions& options) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  return impl_->steps->Start(name, options);
}

absl::Status Client::ShareState(DumpState dump, RestoreState restore) {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  return impl_->steps->ShareState(std::move(dump), std::move(restore));
}

absl::Status Client::Leave() {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  v1::Request request;
  request.mutable_leave();
  return impl_->session->Call(std::move(request), "leave").status();
}

absl::Status Client::Close() {
  GRADKV_RETURN_IF_ERROR(CheckNotForked());
  return impl_->Close(/*unfinished=*/false);
}

}  // namespace gradkv
