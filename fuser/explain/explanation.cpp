#include "fuser/explain/explanation.h"

#include <algorithm>
#include <functional>

#include "fuser/support/compiler_thread.h"
#include "tensorexpr/ir/printer.h"

namespace fusewire {
namespace {

Json sourceToJson(const Explanation::SourceLine& source) {
  return Json::object({{"file", source.file}, {"line", source.line}, {"text", source.text}});
}

Json operatorToJson(const Explanation::Operator& op) {
  return Json::object({{"name", op.name},
                       {"is_input", op.isInput},
                       {"sources", Json::array(op.sources, sourceToJson)},
                       {"producers", Json::array(op.producers, std::identity())},
                       {"group", op.group ? Json(*op.group) : Json()},
                       {"why_outside", op.whyOutside}});
}

Json kernelToJson(const std::shared_ptr<const SharedKernel>& shared) {
  std::vector<Json::Member> listings = {{"loops", toString(shared->kernel)}};
  const std::vector<Listing> code =
      runOnCompilerThread([&] { return shared->backend->listings(shared->kernel); });
  for (const Listing& listing : code) {
    listings.emplace_back(listing.kind, listing.text);
  }
  return Json::object({{"name", shared->kernel.name}, {"listings", Json::object(listings)}});
}

Json storedToJson(const Explanation::Step::Stored& stored) {
  return Json::object({{"producer", stored.producer}, {"reason", stored.reason}});
}

}  // namespace

Json toJson(const Explanation& explanation) {
  // Many steps may share a kernel, so each is listed once, and they give its position.
  std::vector<std::shared_ptr<const SharedKernel>> kernels;
  const auto positionOf = [&](const std::shared_ptr<const SharedKernel>& kernel) {
    const size_t position = std::ranges::find(kernels, kernel) - kernels.begin();
    if (position == kernels.size()) {
      kernels.push_back(kernel);
    }
    return position;
  };
  const Json steps = Json::array(explanation.steps, [&](const Explanation::Step& step) {
    return Json::object({{"group", step.group},
                         {"operators", Json::array(step.operators, std::identity())},
                         {"kernels", Json::array(step.kernels, positionOf)},
                         {"routine", step.externOp},
                         {"refusal", step.refusal},
                         {"stored", Json::array(step.stored, storedToJson)}});
  });
  return Json::object({{"operators", Json::array(explanation.operators, operatorToJson)},
                       {"steps", steps},
                       {"kernels", Json::array(kernels, kernelToJson)}});
}

}  // namespace fusewire
