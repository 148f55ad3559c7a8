#include "topology/read/nccl_xml.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <pugixml.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"
#include "topology/model.h"
#include "topology/read/text.h"

namespace gradkv {
namespace {

using Node = pugi::xml_node;

constexpr int kMostNestedSwitches = 16;

std::string_view Attribute(Node node, const char* name) { return node.attribute(name).value(); }

// A file that a cloud provides has no <gpu> elements, only the PCI class of a display controller.
bool IsGpu(Node pci) {
  const std::string_view vendor = Attribute(pci, "vendor");
  return pci.child("gpu") || (Attribute(pci, "class").starts_with("0x03") &&
                              (vendor.empty() || absl::EqualsIgnoreCase(vendor, "0x10de")));
}

// 0 where a virtual machine hides it. The speed reads like "16.0 GT/s PCIe".
double LinkGbs(Node pci) {
  const double gbs =
      PcieGbs(pci.attribute("link_speed").as_double(), pci.attribute("link_width").as_double());
  return IsAmount(gbs) ? gbs : 0;
}

class XmlReader {
 public:
  explicit XmlReader(std::string_view text) : text_(text) {}

  absl::StatusOr<Hardware> Read() && {
    if (const pugi::xml_parse_result result = document_.load_buffer(text_.data(), text_.size());
        !result) {
      return LineError(LineAt(result.offset),
                       absl::StrCat("the XML is broken or cut off: ", result.description()));
    }
    const Node system = document_.child("system");
    if (const Node second = system.next_sibling("system")) {
      return Error(second, "a second <system> starts here; keep one");
    }
    for (const Node cpu : system.children("cpu")) GRADKV_RETURN_IF_ERROR(AddBridge(cpu, {}, 0));
    if (found_.empty()) {
      return absl::InvalidArgumentError("the XML has no GPU under <system>, <cpu> and <pci>");
    }
    GRADKV_RETURN_IF_ERROR(NumberGpus());
    hardware_.nvlinks = Hardware::WithGpus(found_.size()).nvlinks;
    for (const Found& each : found_) hardware_.gpus.push_back(each.gpu);
    for (size_t gpu = 0; gpu < found_.size(); ++gpu) GRADKV_RETURN_IF_ERROR(AddNvLinks(gpu));
    GRADKV_RETURN_IF_ERROR(CheckSymmetry());
    return std::move(hardware_);
  }

 private:
  struct Found {
    Node pci;
    Hardware::Gpu gpu;
  };

  int LineAt(std::ptrdiff_t offset) const {
    return 1 + static_cast<int>(std::ranges::count(text_.substr(0, offset), '\n'));
  }

  absl::Status Error(Node node, const auto&... words) const {
    return LineError(LineAt(node.offset_debug()), absl::StrCat(words...));
  }

  // Leaves out a bridge with no GPU under it.
  absl::Status AddBridge(Node node, Hardware::Bridge bridge, int depth) {
    if (depth > kMostNestedSwitches) {
      return Error(node, "PCIe switches nest deeper than the limit of ", kMostNestedSwitches);
    }
    const size_t gpus_before = found_.size();
    const int self = static_cast<int>(hardware_.bridges.size());
    hardware_.bridges.push_back(bridge);
    for (const Node pci : node.children("pci")) {
      GRADKV_RETURN_IF_ERROR(IsGpu(pci) ? AddGpu(pci, self)
                                        : AddBridge(pci, {self, LinkGbs(pci)}, depth + 1));
    }
    if (found_.size() == gpus_before) hardware_.bridges.pop_back();
    return absl::OkStatus();
  }

  absl::Status AddGpu(Node pci, int bridge) {
    if (found_.size() == kMaxGpus) return CheckGpuCount(LineAt(pci.offset_debug()), kMaxGpus + 1);
    GRADKV_ASSIGN_OR_RETURN(std::string bus_id, BusId(pci, "busid"));
    if (Find(bus_id) < found_.size()) {
      return Error(pci, "a second GPU has the bus id ", bus_id, "; the file must be of one host");
    }
    found_.push_back({pci,
                      {.bus_id = std::move(bus_id),
                       .architecture = pci.child("gpu").attribute("sm").as_int(),
                       .bridge = bridge,
                       .pcie_gbs = LinkGbs(pci)}});
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> BusId(Node node, const char* name) const {
    if (std::optional<std::string> id = NormalBusId(Attribute(node, name))) return *std::move(id);
    return Error(node, name, " is ", Quoted(Attribute(node, name)), ", not like 0000:3b:00.0");
  }

  absl::StatusOr<int> Integer(Node node, const char* name) const {
    int value = 0;
    if (absl::SimpleAtoi(Attribute(node, name), &value) && IsAmount(value)) return value;
    return Error(node, name, " is ", Quoted(Attribute(node, name)), ", not a small whole number");
  }

  size_t Find(std::string_view bus_id) const {
    const auto has_id = [&](const Found& each) { return each.gpu.bus_id == bus_id; };
    return std::ranges::find_if(found_, has_id) - found_.begin();
  }

  // By `dev` if every GPU has one. Otherwise in bus order, as nvidia-smi does.
  absl::Status NumberGpus() {
    const auto has_dev = [](const Found& each) {
      return !each.pci.child("gpu").attribute("dev").empty();
    };
    const bool by_dev = std::ranges::all_of(found_, has_dev);
    std::ranges::sort(found_, {}, [](const Found& each) { return each.gpu.bus_id; });
    for (int place = 0; auto& [pci, gpu] : found_) {
      GRADKV_ASSIGN_OR_RETURN(gpu.number, by_dev ? Integer(pci.child("gpu"), "dev") : place++);
    }
    const auto number = [](const Found& each) { return each.gpu.number; };
    std::ranges::stable_sort(found_, {}, number);
    if (const auto twin = std::ranges::adjacent_find(found_, {}, number); twin != found_.end()) {
      return Error(twin[1].pci, "a second GPU has dev ", twin->gpu.number,
                   "; the file must be of one host");
    }
    if (!by_dev) hardware_.nvlink_doubt = "a GPU has no NVLink unless the file lists it";
    return absl::OkStatus();
  }

  // Links to a CPU, or to a GPU that is not in the file, are of no use here.
  absl::Status AddNvLinks(size_t gpu) {
    int total = 0;
    for (const Node link : found_[gpu].pci.child("gpu").children("nvlink")) {
      GRADKV_ASSIGN_OR_RETURN(const int count, Integer(link, "count"));
      total += count;
      if (total > kMostAmount) {
        return Error(link, "the GPU's NVLinks add up to more than the limit of ", kMostAmount);
      }
      if (Attribute(link, "tclass") == "0x068000") {
        hardware_.gpus[gpu].switch_links += count;
        continue;
      }
      GRADKV_ASSIGN_OR_RETURN(const std::string target, BusId(link, "target"));
      if (const size_t peer = Find(target); peer == gpu) {
        hardware_.nvlink_doubt = "NVLinks that point at their own GPU lead nowhere";
      } else if (peer < found_.size()) {
        hardware_.nvlinks[gpu][peer] += count;
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckSymmetry() const {
    const Grid<double>& links = hardware_.nvlinks;
    const auto line = [&](size_t gpu) { return LineAt(found_[gpu].pci.offset_debug()); };
    for (size_t a = 0; a < links.size(); ++a) {
      for (size_t b = 0; b < a; ++b) {
        if (links[a][b] == links[b][a]) continue;
        return AsymmetryError(line(a), found_[a].gpu.number, found_[b].gpu.number,
                              absl::StrCat(links[a][b]), line(b), absl::StrCat(links[b][a]));
      }
    }
    return absl::OkStatus();
  }

  std::string_view text_;
  pugi::xml_document document_;
  std::vector<Found> found_;
  Hardware hardware_;
};

}  // namespace

absl::StatusOr<Hardware> ParseNcclXml(std::string_view text) { return XmlReader(text).Read(); }

}  // namespace gradkv
