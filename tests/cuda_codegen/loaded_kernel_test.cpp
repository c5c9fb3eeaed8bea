// What loading and launching ask of the driver, shown with a fake one.

#include "cuda_codegen/loaded_kernel.h"

#include <gmock/gmock.h>

#include <array>

#include "tensorexpr/errors.h"
#include "tests/cuda_codegen/samples.h"

namespace fusewire::cuda {

struct ContextState {};
struct ModuleState {};

namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;

constexpr Driver::Status kInvalidContext = 201;
constexpr Driver::Status kLaunchFailed = 719;

ContextState primaryContext;
ModuleState anyModule;

/// A launch of `scaleAndShift`.
struct RecordedLaunch {
  unsigned blocks;
  unsigned threads;
  void* stream;
  void* out;
  float scale;
};

struct FakeState {
  std::vector<Context> contexts = {nullptr};  ///< The thread's stack.
  std::vector<RecordedLaunch> launches;
  bool busy = false;
  bool capturing = false;
  Driver::Status launchStatus = 0;
  int loadedModules = 0;
} fake;

Driver::Status requireContext() {
  return fake.contexts.back() == &primaryContext ? 0 : kInvalidContext;
}

/// Gives a result as the driver does.
template <typename Result, typename Value>
Driver::Status answer(Result* result, Value value) {
  *result = value;
  return 0;
}

Driver::Status push(Context context) {
  fake.contexts.push_back(context);
  return 0;
}

Driver::Status pop(Context* context) {
  *context = fake.contexts.back();
  fake.contexts.pop_back();
  return 0;
}

Driver::Status synchronize() {
  fake.busy = false;
  return requireContext();
}

Driver::Status loadModule(Module* module, const void* /*image*/) {
  *module = &anyModule;
  ++fake.loadedModules;
  return requireContext();
}

Driver::Status unloadModule(Module /*module*/) {
  EXPECT_FALSE(fake.busy) << "a module was unloaded while a launch was queued";
  --fake.loadedModules;
  return requireContext();
}

Driver::Status launchKernel(Function /*function*/, unsigned blocks, unsigned /*gridY*/,
                            unsigned /*gridZ*/, unsigned threads, unsigned /*blockY*/,
                            unsigned /*blockZ*/, unsigned /*sharedBytes*/, void* stream,
                            const void* const* parameters, void** /*extra*/) {
  fake.launches.push_back({blocks, threads, stream, *static_cast<void* const*>(parameters[1]),
                           *static_cast<const float*>(parameters[3])});
  fake.busy = true;
  return fake.launchStatus != 0 ? fake.launchStatus : requireContext();
}

Driver fakeDriver() {
  return {
      .getErrorString = [](int, const char** text) { return answer(text, "fake failure"); },
      .deviceGet = [](int* device, int index) { return answer(device, index); },
      .deviceGetAttribute = [](int* value, int, int) { return answer(value, 9); },
      .primaryContextRetain = [](Context* found, int) { return answer(found, &primaryContext); },
      .contextGetCurrent = [](Context* found) { return answer(found, fake.contexts.back()); },
      .contextPush = push,
      .contextPop = pop,
      .contextSynchronize = synchronize,
      .moduleLoad = loadModule,
      .moduleGetFunction = [](Function*, Module, const char*) { return requireContext(); },
      .moduleUnload = unloadModule,
      .streamIsCapturing = [](void*, int* status) { return answer(status, fake.capturing); },
      .exchangeCaptureMode = [](int*) { return 0; },
      .launchKernel = launchKernel,
  };
}

class FakeDevice : public ::testing::Test {
 protected:
  void SetUp() override { fake = {}; }

  std::unique_ptr<CompiledKernel> load() { return loadKernel(device, sample.kernel, {}); }

  bool run(const CompiledKernel& kernel, int64_t elements) {
    const std::array<void*, 2> buffers = {nullptr, &out};
    const std::array scalars = {Scalar{elements}, Scalar::ofDouble(DType::Float32, 0.5)};
    return kernel.run({.buffers = buffers.data(), .scalars = scalars.data(), .stream = &stream});
  }

  Device device{fakeDriver(), 0};
  const Sample sample = scaleAndShift(1);
  float out = 0;
  int stream = 0;
};

TEST_F(FakeDevice, EachLaunchHasItsOwnGridAndArguments) {
  const auto kernel = load();
  EXPECT_TRUE(run(*kernel, 64));
  EXPECT_TRUE(run(*kernel, 129));
  EXPECT_THAT(fake.launches, ElementsAre(FieldsAre(1, 64, &stream, &out, 0.5),
                                         FieldsAre(3, 64, &stream, &out, 0.5)));
}

TEST_F(FakeDevice, AnEmptyGridIsSkippedAndAHugeOneIsAnError) {
  EXPECT_TRUE(run(*load(), 0));
  EXPECT_THAT([&] { run(*load(), int64_t{64} << 31); },
              ThrowsMessage<InternalError>(HasSubstr("2147483648 blocks")));
  EXPECT_THAT(fake.launches, IsEmpty());
}

TEST_F(FakeDevice, TheCallersContextIsKept) {
  ContextState other;
  for (Context context : {Context{}, &other, &primaryContext}) {
    fake.contexts = {context};
    EXPECT_TRUE(run(*load(), 1));
    EXPECT_THAT(fake.contexts, ElementsAre(context));
  }
}

TEST_F(FakeDevice, AFailedLaunchNamesItsCause) {
  fake.launchStatus = kLaunchFailed;
  EXPECT_THAT([&] { run(*load(), 1); },
              ThrowsMessage<InternalError>(HasSubstr("launch a kernel: fake failure (719)")));
  EXPECT_THAT(fake.contexts, SizeIs(1));
}

TEST_F(FakeDevice, ModulesAreUnloadedOnceTheDeviceIsIdle) {
  for (int count = 0; count < 1000; ++count) {
    device.unloadRetiredIfMany();
    run(*load(), 1);
  }
  EXPECT_LE(fake.loadedModules, 256);
}

TEST_F(FakeDevice, CapturedModulesAreNeverUnloaded) {
  fake.capturing = true;
  for (int count = 0; count < 1000; ++count) {
    device.unloadRetiredIfMany();
    run(*load(), 1);
  }
  EXPECT_EQ(fake.loadedModules, 1000);
}

}  // namespace
}  // namespace fusewire::cuda
