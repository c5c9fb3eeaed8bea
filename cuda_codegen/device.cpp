#include "cuda_codegen/device.h"

#include <map>
#include <memory>

#include "cuda_codegen/library_lookup.h"
#include "tensorexpr/mutex.h"

namespace fusewire::cuda {
namespace {

// Of `CUdevice_attribute`.
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

// At some 10 KB of code each, this many hold a few megabytes of the device's memory.
constexpr size_t kMaxRetiredModules = 256;

struct Registry {
  Mutex mutex;
  std::map<int, std::unique_ptr<Device>> devices;
};

Registry& registry() {
  static Registry& instance = *new Registry;  // Kernels in other statics may outlive a static.
  return instance;
}

}  // namespace

Device* Device::ifOpen(int index) {
  const std::scoped_lock lock(registry().mutex);
  return registry().devices[index].get();
}

Device& Device::at(int index) {
  const SharedLibrary library = findDriver();
  const std::scoped_lock lock(registry().mutex);
  std::unique_ptr<Device>& device = registry().devices[index];
  if (device == nullptr) {
    device = std::make_unique<Device>(Driver::start(library), index);
  }
  return *device;
}

Device::Device(const Driver& driver, int index) : driver_(driver) {
  int device = 0;
  driver_.check(driver_.deviceGet(&device, index), "find the device");
  driver_.check(driver_.deviceGetAttribute(&capability_.major, kCapabilityMajor, device),
                "read the compute capability");
  driver_.check(driver_.deviceGetAttribute(&capability_.minor, kCapabilityMinor, device),
                "read the compute capability");
  driver_.check(driver_.primaryContextRetain(&context_, device), "open the device's context");
}

Module Device::load(const std::string& image) {
  const ContextScope scope(*this);
  Module module = nullptr;
  driver_.check(driver_.moduleLoad(&module, image.data()), "load a kernel");
  return module;
}

bool Device::isCapturing(void* stream) const {
  if (stream == nullptr) {  // The default stream cannot be captured.
    return false;
  }
  const ContextScope scope(*this);
  int status = 0;
  driver_.check(driver_.streamIsCapturing(stream, &status), "query the stream");
  return status != 0;
}

void Device::retire(Module module) {
  const std::scoped_lock lock(mutex_);
  retired_.push_back(module);
}

void Device::unloadRetiredIfMany() {
  std::vector<Module> modules;
  {
    const std::scoped_lock lock(mutex_);
    if (retired_.size() < kMaxRetiredModules) {
      return;
    }
    modules.swap(retired_);
  }
  const ContextScope scope(*this);
  driver_.check(driver_.contextSynchronize(), "finish the queued work");
  for (Module module : modules) {
    driver_.check(driver_.moduleUnload(module), "unload a kernel");
  }
}

RelaxedCaptureScope::RelaxedCaptureScope(const Driver& driver) : driver_(driver) {
  driver_.check(driver_.exchangeCaptureMode(&otherMode_), "set the thread's capture mode");
}

RelaxedCaptureScope::~RelaxedCaptureScope() {
  driver_.exchangeCaptureMode(&otherMode_);
}

ContextScope::ContextScope(const Device& device) : driver_(device.driver()) {
  Context current = nullptr;
  driver_.check(driver_.contextGetCurrent(&current), "read the current context");
  if (current != device.context()) {
    driver_.check(driver_.contextPush(device.context()), "enter the device's context");
    pushed_ = true;
  }
}

ContextScope::~ContextScope() {
  if (pushed_) {
    // After a successful push this fails only if the driver has shut down, which leaves nothing
    // to restore.
    Context popped = nullptr;
    driver_.contextPop(&popped);
  }
}

}  // namespace fusewire::cuda
