#include "fuser/explain/explanation.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "fuser/support/compiler_thread.h"
#include "tensorexpr/ir/printer.h"

namespace fusewire {
namespace {

using nlohmann::json;

json sourcesToJson(const std::vector<SourceLine>& sources) {
  json result = json::array();
  for (const SourceLine& source : sources) {
    result.push_back({{"file", source.file}, {"line", source.line}, {"text", source.text}});
  }
  return result;
}

json operatorToJson(const Explanation::Operator& op) {
  return {
      {"name", op.name},           {"is_input", op.isInput}, {"sources", sourcesToJson(op.sources)},
      {"producers", op.producers}, {"block", op.block},      {"why_outside", op.whyOutside},
      {"is_fusible", op.isFusible}};
}

json stepToJson(const Explanation::TimedStep& timed,
                std::vector<std::shared_ptr<const SharedKernel>>& kernels) {
  constexpr std::array kKindNames = {"kernel", "library", "dispatch", "refusal"};
  const Explanation::Step& step = timed.step;
  const size_t kernel = std::ranges::find(kernels, step.kernel) - kernels.begin();
  if (step.kernel && kernel == kernels.size()) {
    kernels.push_back(step.kernel);
  }
  json stored = json::array();
  for (const auto& [producer, reason] : step.stored) {
    stored.push_back({{"producer", producer}, {"reason", reason}});
  }
  return {{"kind", kKindNames.at(static_cast<size_t>(step.kind))},
          {"name", step.name},
          {"operators", step.operators},
          {"group", step.group ? json(*step.group) : json()},
          {"is_backward", step.isBackward},
          {"kernel", step.kernel ? json(kernel) : json()},
          {"stored", stored},
          {"reason", step.reason},
          {"shares_reason", step.sharesReason},
          {"sources", sourcesToJson(step.sources)},
          {"is_from_python", step.isFromPython},
          {"runs", timed.runs},
          {"seconds", timed.seconds}};
}

}  // namespace

json toJson(const Explanation& explanation,
            std::vector<std::shared_ptr<const SharedKernel>>& kernels) {
  json result = {{"operators", json::array()}, {"steps", json::array()}};
  for (const Explanation::Operator& op : explanation.operators) {
    result["operators"].push_back(operatorToJson(op));
  }
  for (const Explanation::TimedStep& step : explanation.steps) {
    result["steps"].push_back(stepToJson(step, kernels));
  }
  return result;
}

json listingsOf(const SharedKernel& shared) {
  json listings = json::array({json::array({"loops", toString(shared.kernel)})});
  for (const Listing& listing :
       runOnCompilerThread([&] { return shared.backend->listings(shared.kernel); })) {
    listings.push_back(json::array({listing.kind, listing.text}));
  }
  return listings;
}

}  // namespace fusewire
