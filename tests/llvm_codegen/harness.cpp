#include "tests/llvm_codegen/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "tensorexpr/interpreter/interpreter.h"
#include "tensorexpr/ir/verifier.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

class GuardedMemory {
 public:
  GuardedMemory(size_t bytes, Guard guard) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t usable = (bytes + page - 1) / page * page;
    mapped_ = usable + (2 * page);
    pages_ = static_cast<char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    ensure(pages_ != MAP_FAILED && mprotect(pages_ + page, usable, PROT_READ | PROT_WRITE) == 0,
           "the test can map memory");
    data_ = pages_ + page + (guard == Guard::After ? usable - bytes : 0);
  }
  ~GuardedMemory() { munmap(pages_, mapped_); }

  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  char* data() const { return data_; }

 private:
  size_t mapped_;
  char* pages_;
  char* data_;
};

void expectSameContents(const Array& actual, const Array& expected, double allowedUlps) {
  const DType dtype = actual.buffer.dtype;
  for (size_t at = 0; at < actual.contents.size(); ++at) {
    const Scalar got = actual.contents[at];
    const Scalar wanted = expected.contents[at];
    if (got != wanted && (!isFloat(dtype) || ulpError(got.toDouble(dtype), wanted.toDouble(dtype),
                                                      dtype) > allowedUlps)) {
      FAIL() << actual.buffer.name << "[" << at << "] is " << got.toDouble(dtype) << " (bits "
             << got.bits << "), not " << wanted.toDouble(dtype) << " (bits " << wanted.bits << ")";
    }
  }
}

}  // namespace

Array counting(const std::string& name, DType dtype, int64_t elements) {
  Array array{Buffer::flat(name, dtype), Scalars(elements)};
  for (int64_t at = 0; at < elements; ++at) {
    array.contents[at] = Scalar::ofInteger(dtype, dtype == DType::Bool ? at % 3 : 1 + (at % 127));
  }
  return array;
}

Kernel Case::kernel() const {
  Kernel kernel{.name = "test", .body = body};
  for (const Array& array : arrays) {
    kernel.buffers.push_back(array.buffer);
  }
  for (const auto& [symbol, value] : scalars) {
    kernel.scalars.push_back(symbol);
  }
  verify(kernel);
  return kernel;
}

Outcome runGuarded(const CompiledKernel& kernel, const Case& arguments, Guard guard) {
  std::deque<GuardedMemory> memories;
  std::vector<void*> pointers;
  std::vector<int64_t> lengths;
  for (const auto& [buffer, contents] : arguments.arrays) {
    const size_t size = byteSize(buffer.dtype);
    char* data = memories.emplace_back(contents.size() * size, guard).data();
    for (size_t at = 0; at < contents.size(); ++at) {
      contents[at].write(buffer.dtype, data + (at * size));
    }
    pointers.push_back(data);
    lengths.push_back(std::ssize(contents));
  }
  Scalars scalars;
  for (const auto& [symbol, value] : arguments.scalars) {
    scalars.push_back(value);
  }

  Outcome outcome{.arrays = arguments.arrays};
  outcome.passedChecks =
      kernel.run({pointers.data(), scalars.data(), lengths.data(), arguments.parallelFor});
  for (size_t position = 0; position < memories.size(); ++position) {
    auto& [buffer, contents] = outcome.arrays[position];
    const char* data = memories[position].data();
    for (size_t at = 0; at < contents.size(); ++at) {
      contents[at] = Scalar::read(buffer.dtype, data + (at * byteSize(buffer.dtype)));
    }
  }
  return outcome;
}

For vectorLoop(const Expr& lane, const Expr& extent, int lanes, Stmt body) {
  return {lane, extent, std::move(body), LoopKind::Vector, lanes};
}

Stmt elementwise(const Expr& extent, int lanes, const std::function<Stmt(const Expr&)>& bodyAt) {
  if (lanes == 0) {
    const Expr index = loopVariable("i", extent);
    return loopOver(index, bodyAt(index));
  }
  const Expr outer = loopVariable("outer", ceilDiv(extent, lanes));
  const Expr lane = loopVariable("lane", indexConstant(lanes));
  const Expr first = outer * lanes;
  return loopOver(outer,
                  vectorLoop(lane, minOf(extent - first, lanes), lanes, bodyAt(first + lane)));
}

double ulpError(double actual, double expected, DType dtype) {
  if (std::isnan(actual) || std::isnan(expected)) {
    return std::isnan(actual) && std::isnan(expected) ? 0 : HUGE_VAL;
  }
  if (std::signbit(actual) != std::signbit(expected)) {
    return HUGE_VAL;
  }
  const bool isDouble = dtype == DType::Float64;
  if (std::isinf(actual) || std::isinf(expected)) {
    return actual == (isDouble ? expected : static_cast<float>(expected)) ? 0 : HUGE_VAL;
  }
  const int exponent = std::max(std::ilogb(expected), isDouble ? -1022 : -126);
  return std::ldexp(std::abs(actual - expected), (isDouble ? 52 : 23) - exponent);
}

void IsaTest::SetUp() {
  if (GetParam() > hostIsa()) {
    GTEST_SKIP() << "the host lacks " << GetParam();
  }
}

const Backend& IsaTest::backend() {
  static std::map<VectorIsa, std::unique_ptr<Backend>> backends;
  std::unique_ptr<Backend>& backend = backends[GetParam()];
  if (backend == nullptr) {
    backend = makeLlvmBackend(GetParam());
  }
  return *backend;
}

std::string IsaTest::assemblyOf(const Kernel& kernel) {
  return backend().listings(kernel).back().text;
}

void IsaTest::expectSameAsInterpreter(const Case& arguments, double allowedUlps) {
  expectSameAsInterpreter(*backend().compile(arguments.kernel()), arguments, allowedUlps);
}

void IsaTest::expectSameAsInterpreter(const CompiledKernel& compiled, const Case& arguments,
                                      double allowedUlps) {
  const Outcome expected = runGuarded(*makeInterpreter()->compile(arguments.kernel()), arguments);
  for (const Guard guard : {Guard::Before, Guard::After}) {
    const Outcome actual = runGuarded(compiled, arguments, guard);
    EXPECT_EQ(actual.passedChecks, expected.passedChecks);
    for (size_t position = 0; position < actual.arrays.size(); ++position) {
      expectSameContents(actual.arrays[position], expected.arrays[position], allowedUlps);
    }
  }
}

std::ostream& operator<<(std::ostream& stream, VectorIsa isa) {
  constexpr std::array kNames = {"Sse2", "Avx2", "Avx512"};
  return stream << kNames.at(static_cast<size_t>(isa));
}

}  // namespace fusewire
