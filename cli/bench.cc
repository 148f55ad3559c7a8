#include "cli/bench.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/bench/pattern.h"
#include "cli/bench/report.h"
#include "cli/launch.h"
#include "cli/launch/process.h"
#include "cli/text.h"
#include "client/client.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr size_t kDefaultMinSize = size_t{1} << 10;
constexpr size_t kDefaultMaxSize = size_t{64} << 20;

// In bytes, each a whole number of elements.
absl::StatusOr<std::vector<size_t>> Sizes(const BenchOptions& options) {
  const size_t element = ElementSize(options.dtype);
  const size_t most =
      options.max_size.value_or(std::max(kDefaultMaxSize, options.min_size.value_or(0)));
  const size_t least = options.min_size.value_or(std::min(kDefaultMinSize, most));
  if (least > most) return absl::InvalidArgumentError("--min-size is above --max-size");
  if (least < element || most > kMaxTensorBytes) {
    return absl::InvalidArgumentError(absl::StrCat("--min-size and --max-size must be from ",
                                                   FormatBytes(element), " to ",
                                                   FormatBytes(kMaxTensorBytes)));
  }
  std::vector<size_t> sizes;
  for (size_t size = least - least % element; size <= most; size *= options.factor) {
    sizes.push_back(size);
  }
  return sizes;
}

absl::StatusOr<int> LaunchTrial(const BenchOptions& options, const std::vector<size_t>& sizes) {
  GRADKV_ASSIGN_OR_RETURN(const std::string program, ThisProgram());
  const std::string workers = options.workers.value_or("2");
  const bool listed = workers.find(',') != std::string::npos;
  return Launch({
      .layout = {.workers = workers, .hosts = listed ? options.hosts : options.hosts.value_or(2)},
      .command = {program, "bench", absl::StrCat("--min-size=", sizes.front()),
                  absl::StrCat("--max-size=", sizes.back()),
                  absl::StrCat("--factor=", options.factor),
                  absl::StrCat("--iterations=", options.iterations),
                  absl::StrCat("--warmup=", options.warmup),
                  absl::StrCat("--dtype=", Name(options.dtype)), "--buffers=" + options.buffers,
                  options.json ? "--format=json" : "--format=text"},
      .prefix_stdout = false,
  });
}

class Sweep {
 public:
  Sweep(Client& client, const BenchOptions& options) : client_(client), options_(options) {}

  // This rank's own figures, or on rank 0 everyone's.
  absl::StatusOr<SizeResult> Measure(std::span<std::byte> tensor) {
    SizeResult result{.bytes = tensor.size()};
    for (int iteration = -options_.warmup; iteration < options_.iterations; ++iteration) {
      ++round_;
      Pattern::OfRank(options_.dtype, client_.rank(), client_.world_size(), round_).Fill(tensor);
      GRADKV_ASSIGN_OR_RETURN(const double seconds, TimeAllReduce(tensor));
      if (iteration >= 0) result.seconds.push_back(seconds);
      result.wrong +=
          Pattern::OfSum(options_.dtype, client_.world_size(), round_).CountWrongElements(tensor);
    }
    GRADKV_RETURN_IF_ERROR(MergeOtherRanks(result));
    return result;
  }

 private:
  absl::StatusOr<double> TimeAllReduce(std::span<std::byte> tensor) {
    const auto elements = static_cast<int64_t>(tensor.size() / ElementSize(options_.dtype));
    const TensorView view(tensor.data(), TensorSpec{options_.dtype, {elements}});
    GRADKV_RETURN_IF_ERROR(client_.Barrier().Wait());
    const auto start = std::chrono::steady_clock::now();
    GRADKV_RETURN_IF_ERROR(client_.AllReduce("bench", view).Wait());
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    // Keeps a quick rank's checking from taking a CPU that a slow rank's round needs.
    GRADKV_RETURN_IF_ERROR(client_.Barrier().Wait());
    return time.count();
  }

  absl::Status MergeOtherRanks(SizeResult& result) {
    std::vector<double> figures = result.seconds;
    figures.push_back(static_cast<double>(result.wrong));
    GRADKV_ASSIGN_OR_RETURN(const std::vector<Tensor> ranks, client_.Gather(figures).Wait());
    for (size_t rank = 1; rank < ranks.size(); ++rank) {
      const std::span<const double> theirs = ranks[rank].values<const double>();
      if (theirs.size() != figures.size()) {
        return absl::InvalidArgumentError(absl::StrCat("rank ", rank, " has other --iterations"));
      }
      for (size_t i = 0; i < result.seconds.size(); ++i) {
        result.seconds[i] = std::max(result.seconds[i], theirs[i]);
      }
      result.wrong += static_cast<size_t>(theirs.back());
    }
    return absl::OkStatus();
  }

  Client& client_;
  const BenchOptions& options_;
  uint64_t round_ = 0;
};

absl::StatusOr<Tensor> Allocate(Client& client, const BenchOptions& options, size_t bytes) {
  const Shape shape = {static_cast<int64_t>(bytes / ElementSize(options.dtype))};
  // The daemon refuses a size that the machine cannot hold, so it is asked in either case.
  GRADKV_ASSIGN_OR_RETURN(Tensor shared, client.Empty(shape, options.dtype));
  return options.buffers == "shared" ? shared : Tensor(shared.spec());
}

absl::Status RunSweep(Client& client, const BenchOptions& options,
                      const std::vector<size_t>& sizes) {
  GRADKV_ASSIGN_OR_RETURN(const Tensor memory, Allocate(client, options, sizes.back()));
  std::optional<Report> report;
  if (client.rank() == 0) {
    report.emplace(options.dtype, client.world_size(), options.buffers, options.json);
  }
  Sweep sweep(client, options);
  size_t wrong = 0;
  for (const size_t size : sizes) {
    GRADKV_ASSIGN_OR_RETURN(const SizeResult result, sweep.Measure({memory.data(), size}));
    wrong += result.wrong;
    if (report) report->Add(result);
  }
  if (report) report->Finish();
  if (wrong > 0) return absl::DataLossError(absl::StrCat(wrong, " elements were wrong"));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Client>> Connect(const BenchOptions& options) {
  const CredentialFiles& files = options.endpoint.credentials;
  return Client::Connect({.address = options.endpoint.address,
                          .job = options.job,
                          .token_file = files.token_file,
                          .tls_ca = files.tls_ca,
                          .tls_cert = files.tls_cert,
                          .tls_key = files.tls_key,
                          .tls_name = files.tls_name});
}

bool HasRank() {
  return std::ranges::any_of(std::array{"RANK", "SLURM_PROCID"}, [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0';
  });
}

}  // namespace

absl::StatusOr<int> Bench(const BenchOptions& options) {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<size_t> sizes, Sizes(options));
  if (options.as_trial && options.as_worker) {
    return absl::InvalidArgumentError(
        "--hosts and --workers make a trial cluster, which takes no daemon, job or credentials; "
        "for those, run `gradkv launch ... -- gradkv bench`");
  }
  if (options.as_trial || !(options.as_worker || HasRank())) return LaunchTrial(options, sizes);
  GRADKV_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(options));
  absl::Status status = RunSweep(*client, options, sizes);
  status.Update(client->Close());
  GRADKV_RETURN_IF_ERROR(status);
  return 0;
}

}  // namespace gradkv::cli
