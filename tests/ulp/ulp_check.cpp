// Checks each inlined float32 function at all 2^32 inputs, on each instruction set of this machine
// that inlines it. The reference is SLEEF's float64 function, which shares no code with it.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <future>
#include <iomanip>
#include <iostream>
#include <span>
#include <thread>

#include "tests/llvm_codegen/inlined_functions.h"

namespace fusewire {
namespace {

/// Inputs and results then stay in the first-level cache.
constexpr uint64_t kBlockSize = 1024;
constexpr uint64_t kInputsPerTurn = kBlockSize * 1024;
constexpr uint64_t kAllInputs = uint64_t{1} << 32;

struct Error {
  double ulps = 0;
  float input = 0;

  auto operator<=>(const Error&) const = default;
};

class Function {
 public:
  Function(Op op, VectorIsa isa, DType dtype)
      : backend_(makeLlvmBackend(isa)),
        kernel_(backend_->compile(applying(op, 2 * vectorBytes(isa) / byteSize(dtype), dtype))) {}

  void operator()(std::span<float> inputs, void* results) const {
    const std::array<void*, 2> buffers = {inputs.data(), results};
    const Scalar count{std::ssize(inputs)};
    kernel_->run({buffers.data(), &count});
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::shared_ptr<const CompiledKernel> kernel_;
};

/// Most results are, and they cannot be the worst.
bool isCorrectlyRounded(float actual, double expected) {
  const auto nearest = static_cast<float>(expected);
  return std::bit_cast<uint32_t>(actual) == std::bit_cast<uint32_t>(nearest) ||
         (std::isnan(actual) && std::isnan(nearest));
}

class Sweep {
 public:
  explicit Sweep(Op op) : op_(op), reference_(op, hostIsa(), DType::Float64) {
    for (const VectorIsa isa : {VectorIsa::Avx2, VectorIsa::Avx512}) {
      if (isa <= hostIsa()) {
        inlined_.emplace_back(op, isa, DType::Float32);
      }
    }
  }

  Error worstError() {
    std::vector<std::future<Error>> threads(std::max(std::thread::hardware_concurrency(), 1U));
    for (std::future<Error>& thread : threads) {
      thread = std::async(std::launch::async, [this] { return takeTurns(); });
    }
    Error worst;
    for (std::future<Error>& thread : threads) {
      worst = std::max(worst, thread.get());
    }
    return worst;
  }

 private:
  Error takeTurns() {
    Error worst;
    for (uint64_t turn = nextTurn_++; turn * kInputsPerTurn < kAllInputs; turn = nextTurn_++) {
      for (uint64_t done = 0; done < kInputsPerTurn; done += kBlockSize) {
        worst = std::max(worst, worstInBlock(turn * kInputsPerTurn + done));
      }
    }
    return worst;
  }

  Error worstInBlock(uint64_t firstBits) const {
    std::array<float, kBlockSize> inputs{};
    for (uint64_t at = 0; at < kBlockSize; ++at) {
      inputs[at] = std::bit_cast<float>(static_cast<uint32_t>(firstBits + at));
    }
    std::array<double, kBlockSize> expected{};
    reference_(inputs, expected.data());

    Error worst;
    std::array<float, kBlockSize> actual{};
    for (const Function& function : inlined_) {
      function(inputs, actual.data());
      for (uint64_t at = 0; at < kBlockSize; ++at) {
        if (isPromised(op_, inputs[at]) && !isCorrectlyRounded(actual[at], expected[at])) {
          worst = std::max(worst, {ulpError(actual[at], expected[at], DType::Float32), inputs[at]});
        }
      }
    }
    return worst;
  }

  Op op_;
  Function reference_;
  std::vector<Function> inlined_;
  std::atomic<uint64_t> nextTurn_ = 0;
};

struct Result {
  Op op;
  Error worst;
};

void printTable(const std::vector<Result>& results) {
  for (const Result& result : results) {
    std::cout << "| " << nameOf(result.op) << " ";
  }
  std::cout << "|\n";
  for (size_t column = 0; column < results.size(); ++column) {
    std::cout << "| --- ";
  }
  std::cout << "|\n" << std::fixed << std::setprecision(2);
  for (const Result& result : results) {
    std::cout << "| " << result.worst.ulps << " ";
  }
  std::cout << "|\n";
}

/// Of the functions with these `names`, or of all if there are none.
bool keepsPromise(const std::vector<std::string_view>& names) {
  if (hostIsa() == VectorIsa::Sse2) {
    std::cerr << "Without AVX2 nothing is inlined, so this machine cannot check it.\n";
    return false;
  }
  for (const std::string_view name : names) {
    if (std::ranges::none_of(kInlined, [&](Op op) { return nameOf(op) == name; })) {
      std::cerr << "No inlined function is named " << name << ". Name none to check all.\n";
      return false;
    }
  }
  std::vector<Result> results;
  for (const Op op : kInlined) {
    if (names.empty() || std::ranges::count(names, nameOf(op)) > 0) {
      const Error worst = Sweep(op).worstError();
      std::cerr << nameOf(op) << ": " << std::defaultfloat << worst.ulps << " ULP at "
                << std::hexfloat << worst.input
                << (worst.ulps > kPromisedUlps ? ", which is too much\n" : "\n");
      results.push_back({op, worst});
    }
  }
  printTable(results);
  return std::ranges::all_of(results,
                             [](const Result& r) { return r.worst.ulps <= kPromisedUlps; });
}

}  // namespace
}  // namespace fusewire

int main(int count, char** arguments) {
  return fusewire::keepsPromise({arguments + 1, arguments + count}) ? 0 : 1;
}
