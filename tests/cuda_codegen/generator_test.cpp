// What can be shown with NVRTC alone.

#include <gmock/gmock.h>

#include <sstream>

#include "cuda_codegen/cuda_backend.h"
#include "cuda_codegen/driver/library_lookup.h"
#include "tensorexpr/support/errors.h"
#include "tests/cuda_codegen/samples.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

constexpr ComputeCapability kTuring{7, 5};
constexpr ComputeCapability kHopper{9, 0};
constexpr ComputeCapability kNotYetInvented{99, 0};
constexpr const char* kElfMagic = "\177ELF";

std::string compiled(const Kernel& kernel, ComputeCapability capability) {
  return compileCuda(generateCuda(kernel), capability, kernel.allowContraction);
}

std::string ptxOf(const Kernel& kernel) {
  return compiled(kernel, kNotYetInvented);
}

/// The PTX instructions that touch global memory, in order and without their operands.
std::vector<std::string> globalAccessesOf(const Kernel& kernel) {
  std::istringstream ptx(ptxOf(kernel));
  std::vector<std::string> accesses;
  for (std::string word; ptx >> word;) {
    if (word.starts_with("ld.global") || word.starts_with("st.global")) {
      accesses.push_back(word);
    }
  }
  return accesses;
}

class EverySample : public ::testing::TestWithParam<Sample> {};

TEST_P(EverySample, CompilesToACubin) {
  EXPECT_THAT(compiled(GetParam().kernel, kHopper), StartsWith(kElfMagic));
}

TEST_P(EverySample, WritesSomethingInTheInterpreter) {
  EXPECT_NE(GetParam().interpret(), GetParam().buffers);
}

INSTANTIATE_TEST_SUITE_P(Generator, EverySample, ::testing::ValuesIn(allSamples()),
                         ::testing::PrintToStringParamName());

TEST(Generator, BFloat16CompilesWhereThereIsNoInstructionForIt) {
  EXPECT_THAT(compiled(everyOperation(DType::Int8).kernel, kTuring), StartsWith(kElfMagic));
}

TEST(Generator, AlignedVectorsMoveSixteenBytesAtOnce) {
  for (const DType dtype :
       {DType::Bool, DType::Int8, DType::Float16, DType::Float32, DType::Float64}) {
    EXPECT_THAT(globalAccessesOf(vectorCopy(dtype, 16 / byteSize(dtype)).kernel),
                AllOf(SizeIs(4), Each(ContainsRegex(R"(v4\..32|v2\..64)"))))
        << nameOf(dtype);
  }
}

TEST(Generator, LongVectorsSplitAndLoadBeforeTheyStore) {
  const auto load = StartsWith("ld.global.nc.v4");
  const auto store = StartsWith("st.global.v4");
  EXPECT_THAT(globalAccessesOf(vectorCopy(DType::Float32, 8).kernel),
              ElementsAre(load, load, load, load, store, store, store, store));
}

TEST(Generator, IndicesAreNarrowOnlyWhenTheKernelSaysSo) {
  Kernel kernel = scaleAndShift(1).kernel;
  EXPECT_THAT(generateCuda(kernel), AllOf(HasSubstr("long long n_"), Not(HasSubstr("int "))));
  EXPECT_THAT(ptxOf(kernel), ContainsRegex(R"(setp\...\.s64)"));
  kernel.narrowIndices = true;
  EXPECT_THAT(generateCuda(kernel), AllOf(HasSubstr("int n_"), Not(HasSubstr("long long"))));
  EXPECT_THAT(ptxOf(kernel), ContainsRegex(R"(setp\...\.s32)"));
}

TEST(Generator, ContractsOnlyWhenTheKernelAllowsIt) {
  Kernel kernel = scaleAndShift(1).kernel;
  EXPECT_THAT(ptxOf(kernel), AllOf(HasSubstr("mul.rn.f32"), Not(HasSubstr("fma."))));
  kernel.allowContraction = true;
  EXPECT_THAT(ptxOf(kernel), HasSubstr("fma.rn.f32"));
}

TEST(Generator, SourceHasNoHeaderAndStatesWhatItKnows) {
  EXPECT_THAT(generateCuda(scaleAndShift(1).kernel),
              AllOf(Not(HasSubstr("#include")), HasSubstr("__launch_bounds__(64)"),
                    HasSubstr("(const float* __restrict__ x_, float* __restrict__ out_,"),
                    HasSubstr("__int_as_float(0x3dcccccd)")));
}

/// A kernel of one block that stores `value`, which may use the thread and the symbol `n`.
Kernel storing(const Expr& value, const Expr& thread, const Expr& n) {
  const Buffer out = Buffer::flat("out", DType::Index);
  const For threads = loopOver(thread, LoopKind::GpuThread, Store{out, {thread}, value});
  return {"k", {out}, {n}, loopOver(counter("block", 1), LoopKind::GpuBlock, threads), true};
}

TEST(Generator, BoundsSimplifyDivision) {
  const Expr thread = counter("thread", 32);
  const auto sourceWith = [&](int64_t leastDivisor) {
    const Expr n = symbol("n", DType::Index, {.min = leastDivisor});
    return generateCuda(storing(floorDiv(thread, n), thread, n));
  };
  EXPECT_THAT(sourceWith(1), HasSubstr("= (unsigned)thread_ / (unsigned)n_;"));
  EXPECT_THAT(sourceWith(0), HasSubstr("= n_ == 0 ? 0 : (unsigned)thread_ / (unsigned)n_;"));
  EXPECT_THAT(sourceWith(-1), HasSubstr("n_ == -1"));
}

TEST(Generator, RejectsACpuKernel) {
  EXPECT_THROW(generateCuda({.name = "k"}), InternalError);
}

TEST(Nvrtc, ReportsItsLog) {
  EXPECT_THAT([] { compileCuda("nonsense x;", kHopper, false); },
              ThrowsMessage<InternalError>(HasSubstr("nonsense")));
}

TEST(Nvrtc, ReportsADeviceThatIsTooOld) {
  EXPECT_THAT([] { compileCuda("", {2, 0}, false); },
              ThrowsMessage<InternalError>(HasSubstr("compute capability 2.0")));
}

class MissingLibrary : public ::testing::Test {
 protected:
  void TearDown() override { cuda::hideLibrary(cuda::HiddenLibrary::None); }
};

TEST_F(MissingLibrary, Driver) {
  cuda::hideLibrary(cuda::HiddenLibrary::Driver);
  EXPECT_THAT([] { makeCudaBackend(0); },
              ThrowsMessage<InternalError>(AllOf(HasSubstr("libcuda.so.1"), HasSubstr("install"))));
}

TEST_F(MissingLibrary, Nvrtc) {
  cuda::hideLibrary(cuda::HiddenLibrary::Nvrtc);
  EXPECT_THAT([] { makeCudaBackend(0); },
              ThrowsMessage<InternalError>(AllOf(HasSubstr("libnvrtc"), HasSubstr("pip install"))));
}

}  // namespace
}  // namespace fusewire
