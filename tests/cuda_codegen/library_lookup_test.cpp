// Which NVRTC is chosen, shown with stand-ins for the libraries of a CUDA 12 torch.

#include "cuda_codegen/driver/library_lookup.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace fusewire::cuda {
namespace {

[[noreturn]] void exitWithWhetherNvrtc12IsChosen() {
  for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12", "libc10_cuda.so"}) {
    SharedLibrary::open(std::filesystem::path(FUSEWIRE_STAND_INS) / file).value();
  }
  std::_Exit(findNvrtc().path().filename() == "libnvrtc.so.12" ? 0 : 1);
}

TEST(LibraryLookup, TorchsOwnReleaseOfNvrtcComesBeforeANewerOne) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has loaded no NVRTC.
  EXPECT_EXIT(exitWithWhetherNvrtc12IsChosen(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace fusewire::cuda
