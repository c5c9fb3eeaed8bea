#include "fuser/frontend/export/loaded_model.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <unordered_map>

#include "fuser/frontend/export/bad_file.h"
#include "fuser/frontend/export/compiler.h"
#include "fuser/runtime/loading.h"

namespace fusewire::pt2 {
namespace {

// The schema of PyTorch 2.14 to 2.16. A new minor version only adds to it.
constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kSchemaMinor = 20;

/// While it lives, new tensors are ordinary ones whatever the caller's modes, and a view does not
/// keep its base alive.
struct PlainTensors {
  c10::InferenceMode inference{false};
  c10::AutoGradMode gradients{false};
  at::AutoDispatchBelowADInplaceOrView views;
  c10::impl::ExcludeDispatchKeyGuard autocast{c10::autocast_dispatch_keyset};
};

/// Returns a remark for any later failure, which is empty unless the minor version is a newer one.
std::string checkSchema(const json& program) {
  const int64_t major = integerOf(program.at("schema_version").at("major"));
  const int64_t minor = integerOf(program.at("schema_version").at("minor"));
  const std::string versions =
      fmt::format("schema version, {}.{}, is {} than Fusewire's {}.{}", major, minor,
                  major < kSchemaMajor ? "older" : "newer", kSchemaMajor, kSchemaMinor);
  require(major == kSchemaMajor, "its {}. Export it with PyTorch 2.11 to 2.16", versions);
  return minor > kSchemaMinor ? fmt::format(" Its {}, which may be why.", versions) : "";
}

/// "cuda" stands for the current GPU, which may change before a call.
Placement placementOn(std::optional<c10::Device> device) {
  try {
    return Placement(device ? std::optional(at::empty({0}, *device).device()) : std::nullopt);
  } catch (const c10::Error& error) {
    throw BadFile("the device {} cannot be used: {}", device->str(),
                  error.what_without_backtrace());
  }
}

}  // namespace

LoadedModel LoadedModel::load(const std::function<Bytes()>& open, const std::string& name,
                              std::optional<c10::Device> device) {
  TORCH_CHECK(startRuntime(), "Fusewire was built for another version of PyTorch");
  const PlainTensors plain;
  std::string cause;
  std::string remark;
  try {
    Archive archive(open());
    const json program = archive.readJson("models/" + archive.programName() + ".json");
    remark = checkSchema(program);
    return read(archive, program, placementOn(device));
  } catch (const BadFile& error) {
    cause = error.what();
  } catch (const json::exception& error) {
    cause = fmt::format("its JSON is malformed ({:.300})", error.what());
  } catch (const c10::Error& error) {
    cause = error.what_without_backtrace();
  }
  cause.erase(cause.find_last_not_of(".\n") + 1);
  TORCH_CHECK_VALUE(false, "Cannot load ", name, ": ", cause, ".", remark);
}

LoadedModel LoadedModel::read(Archive& archive, const json& program, const Placement& placement) {
  const json& module = program.at("graph_module");
  CallingConvention convention(module);
  InputChecks checks(program, convention, placement);
  MainGraph main = [&] {
    Weights weights(archive, placement);
    return readMainGraph(module, checks.inputs(), weights, placement);
  }();
  require(main.graph.outputs.size() == convention.results.leafCount,
          "its graph has {} outputs, but its results {}", main.graph.outputs.size(),
          convention.results.leafCount);

  LoadedModel model;
  model.state_ = std::move(main.state);
  model.shared_ = std::make_shared<const Shared>(
      Shared{archive.programName(), std::move(convention), std::move(checks),
             compile(std::move(main.graph), currentOptions())});
  return model;
}

std::vector<c10::IValue> LoadedModel::run(std::vector<c10::IValue> inputs) const {
  shared_->checks.check(inputs);
  for (const StateTensor& each : state_) {
    inputs.emplace_back(each.tensor);
  }
  // The program was traced for its own dtypes.
  const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
  shared_->group->run(inputs);
  return inputs;
}

LoadedModel LoadedModel::clone() const {
  const PlainTensors plain;
  LoadedModel copy = *this;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> copies;
  for (StateTensor& each : copy.state_) {
    c10::Storage& storage = copies[each.tensor.storage().unsafeGetStorageImpl()];
    if (!storage) {
      storage = copyOf(each.tensor.storage(), each.tensor.device());
    }
    each.tensor = withStorage(each.tensor, storage);
  }
  return copy;
}

}  // namespace fusewire::pt2
