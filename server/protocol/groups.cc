#include "server/protocol/groups.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

constexpr double kNormEpsilon = 1e-6;  // As in torch's clip_grad_norm_.

}  // namespace

Groups::Verdict Groups::Judge(const Group& group, double squares) {
  const double norm = std::sqrt(squares);
  const double clip = group.max_norm ? *group.max_norm / (norm + kNormEpsilon) : 1;
  return {norm, group.skip_nonfinite && !std::isfinite(norm), clip > 1 ? 1 : clip};
}

void Groups::Stage(const std::string& name, const StoredKey& key, double sum_of_squares,
                   Resume resume) {
  const Group group = *key.rule().group;
  const double scale = key.optimizer()->grad_scale;
  const auto entry = staged_.try_emplace(group.name).first;
  entry->second[name] = {sum_of_squares * scale * scale, std::move(resume)};
  if (std::ssize(entry->second) < group.size) return;

  auto members = std::move(staged_.extract(entry).mapped());
  double squares = 0;
  for (const auto& [member, staged] : members) squares += staged.sum_of_squares;
  const Verdict verdict = Judge(group, squares);
  for (auto& [member, staged] : members) std::move(staged.resume)(verdict);
}

bool Groups::IsStaged(const std::string& name, const StoredKey& key) const {
  if (!key.rule().group) return false;
  const auto found = staged_.find(key.rule().group->name);
  return found != staged_.end() && found->second.contains(name);
}

absl::Status GroupCensus::Count(const UpdateRule& rule) {
  if (!rule.group) return absl::OkStatus();
  auto& [first, count] = groups_.try_emplace(rule.group->name, *rule.group, 0).first->second;
  if (first != *rule.group) {
    return absl::InvalidArgumentError(
        absl::StrCat("the other keys of group ", Quote(first.name), " give it the size ",
                     first.size, ", and all must give the same size, max_norm and skip_nonfinite"));
  }
  if (++count <= first.size) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("group ", Quote(first.name), " already has its ", first.size, " keys"));
}

}  // namespace gradkv
