#include "fuser/explain/explanation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fuser/support/compiler_thread.h"
#include "tensorexpr/ir/printer.h"

namespace fusewire {
namespace {

using nlohmann::json;

json operatorToJson(const Explanation::Operator& op) {
  json sources = json::array();
  for (const SourceLine& source : op.sources) {
    sources.push_back({{"file", source.file}, {"line", source.line}, {"text", source.text}});
  }
  return {{"name", op.name},
          {"is_input", op.isInput},
          {"sources", sources},
          {"producers", op.producers},
          {"group", op.group ? json(*op.group) : json()},
          {"why_outside", op.whyOutside}};
}

json kernelToJson(const SharedKernel& shared) {
  json listings = json::array({json::array({"loops", toString(shared.kernel)})});
  for (const Listing& listing :
       runOnCompilerThread([&] { return shared.backend->listings(shared.kernel); })) {
    listings.push_back(json::array({listing.kind, listing.text}));
  }
  return {{"name", shared.kernel.name}, {"listings", listings}};
}

/// Many steps may share a kernel, so each is listed once in `kernels`, and they give its position.
json stepToJson(const Explanation::Step& step, std::vector<const SharedKernel*>& kernels) {
  std::vector<size_t> positions;
  for (const std::shared_ptr<const SharedKernel>& kernel : step.kernels) {
    positions.push_back(std::ranges::find(kernels, kernel.get()) - kernels.begin());
    if (positions.back() == kernels.size()) {
      kernels.push_back(kernel.get());
    }
  }
  json stored = json::array();
  for (const auto& [producer, reason] : step.stored) {
    stored.push_back({{"producer", producer}, {"reason", reason}});
  }
  return {{"group", step.group},           {"operators", step.operators}, {"kernels", positions},
          {"library_call", step.externOp}, {"refusal", step.refusal},     {"stored", stored}};
}

}  // namespace

json toJson(const Explanation& explanation) {
  json result = {
      {"operators", json::array()}, {"steps", json::array()}, {"kernels", json::array()}};
  for (const Explanation::Operator& op : explanation.operators) {
    result["operators"].push_back(operatorToJson(op));
  }
  std::vector<const SharedKernel*> kernels;
  for (const Explanation::Step& step : explanation.steps) {
    result["steps"].push_back(stepToJson(step, kernels));
  }
  for (const SharedKernel* kernel : kernels) {
    result["kernels"].push_back(kernelToJson(*kernel));
  }
  return result;
}

}  // namespace fusewire
