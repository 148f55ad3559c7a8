#include "client/session.h"

#include <utility>

#include "client/elastic_session.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

class FixedSession final : public Session {
 public:
  explicit FixedSession(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)) {}

  bool elastic() const override { return false; }
  std::shared_ptr<Connection> connection() const override { return connection_; }

  void Send(v1::Request request, std::string what, CallNotes /*notes*/,
            OnAnswer on_answer) override {
    connection_->Send(std::move(request), std::move(what), std::move(on_answer));
  }

  absl::Status CheckOpen(std::string_view what) const override {
    return WithContext(what, connection_->Refusal());
  }

  absl::Status Close(bool /*unfinished*/) override { return connection_->Close(); }

 private:
  const std::shared_ptr<Connection> connection_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const Settings& settings) {
  GRADKV_ASSIGN_OR_RETURN(std::shared_ptr<Connection> connection, Connection::Open(settings));
  if (settings.elastic) return std::make_shared<ElasticSession>(settings, std::move(connection));
  return std::make_shared<FixedSession>(std::move(connection));
}

absl::StatusOr<Answer> Session::Call(v1::Request request, std::string what) {
  return AwaitAnswer([&](OnAnswer on_answer) {
    Send(std::move(request), std::move(what), {}, std::move(on_answer));
  });
}

}  // namespace gradkv::client
