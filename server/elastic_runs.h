#ifndef GRADKV_SERVER_ELASTIC_RUNS_H_
#define GRADKV_SERVER_ELASTIC_RUNS_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "server/cluster/registrar.h"
#include "server/elastic_run.h"

namespace gradkv {

// This daemon's elastic jobs, by name, each for as long as it has workers here or its record names
// this daemon. On the event loop.
class ElasticRuns {
 public:
  // `settings` is for all, but for the name. `changed` runs when one may have gone.
  ElasticRuns(const Machinery& machinery, Registrar& registrar, ElasticJob::Settings settings,
              std::function<void()> changed)
      : machinery_(machinery),
        registrar_(registrar),
        settings_(std::move(settings)),
        changed_(std::move(changed)) {}

  std::shared_ptr<ElasticRun> Find(const std::string& name) const;  // Null if there is none.
  std::shared_ptr<ElasticRun> FindOrStart(const std::string& name);

  // For the registrar.
  void OnClusterChanged();
  peer::JobRecord Amend(const peer::JobRecord& record) const;

  void Drain();
  void Stop(const absl::Status& why);

  bool empty() const { return runs_.empty(); }
  bool drained() const;
  std::set<std::string> occupied() const;  // Those with workers or keys here.

  void BeginSurvey();
  bool surveyed() const;
  void Describe(const v1::StatusRequest& request, v1::StatusReply& reply) const;

 private:
  void TellOfRecord(const std::string& name, ElasticRun& run) const;
  void OnChanged(const std::string& name);

  const Machinery machinery_;
  Registrar& registrar_;
  const ElasticJob::Settings settings_;
  const std::function<void()> changed_;
  std::map<std::string, std::shared_ptr<ElasticRun>> runs_;
  bool draining_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ELASTIC_RUNS_H_
