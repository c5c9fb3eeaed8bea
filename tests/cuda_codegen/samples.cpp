#include "tests/cuda_codegen/samples.h"

#include <cmath>
#include <limits>

#include "tensorexpr/interpreter/interpreter.h"
#include "tensorexpr/support/errors.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

constexpr int64_t kBlocks = 3;
constexpr int64_t kThreads = 64;

std::vector<DType> allDtypes() {
  std::vector<DType> dtypes;
  for (int code = 0; code <= static_cast<int>(DType::Index); ++code) {
    dtypes.push_back(static_cast<DType>(code));
  }
  return dtypes;
}

std::string named(std::string_view prefix, DType dtype) {
  return std::string(prefix) + "_" + std::string(nameOf(dtype));
}

/// The loops of a sample with a constant number of blocks.
struct Grid {
  Expr block = counter("block", kBlocks);
  Expr thread = counter("thread", kThreads);
  Expr position = block * kThreads + thread;

  Stmt threads(Stmt body) const { return loopOver(thread, LoopKind::GpuThread, std::move(body)); }
  Stmt blocks(Stmt body) const { return loopOver(block, LoopKind::GpuBlock, std::move(body)); }
  Stmt each(Stmts body) const { return blocks(threads(Block{std::move(body)})); }
};

std::vector<Scalar> awkwardValues(DType dtype) {
  std::vector<Scalar> values;
  if (isFloat(dtype)) {
    for (const double value : {0.0, -0.0, 1.0, -1.0, 0.3, -0.75, 1.5, 2.5, -7.3, 300.7, 65520.0,
                               -3e9, 1e30, 1e-6, 1e-40, 1e-310, HUGE_VAL, -HUGE_VAL, 0.0 + NAN}) {
      values.push_back(Scalar::ofDouble(dtype, value));
    }
    return values;
  }
  for (const int64_t value : {0, 1, -1, 2, 3, -3, 7, -8, 33, 65, 127, -128, 2049, -32768}) {
    values.push_back(Scalar::ofInteger(dtype, value));
  }
  if (dtype != DType::Index) {
    const int64_t lowest = int64_t{-1} << (byteSize(dtype) * 8 - 1);
    values.push_back(Scalar::ofInteger(dtype, lowest));
    values.push_back(Scalar::ofInteger(dtype, ~lowest));
  }
  return values;
}

/// Null where the IR has no such operation.
template <typename Builder>
Expr ifDefined(const Builder& build) {
  try {
    return build();
  } catch (const InternalError&) {
    return {};
  }
}

/// Leaves out the floats whose conversion to an integer is up to the device.
Expr portableCast(DType dtype, const Expr& value) {
  if (!isFloat(value.dtype()) || !isInteger(dtype)) {
    return cast(dtype, value);
  }
  const double limit = byteSize(dtype) == 8 || dtype == DType::UInt8 ? 9e18 : 2e9;
  const Expr magnitude = apply(Op::Abs, {cast(DType::Float64, value)});
  return select(lt(magnitude, limit), cast(dtype, value), 0);
}

using NamedResults = std::vector<std::pair<std::string, Expr>>;

NamedResults everyResult(const Expr& a, const Expr& b) {
  const DType dtype = a.dtype();
  NamedResults results;
  for (int code = static_cast<int>(Op::Add); code <= static_cast<int>(Op::Hypot); ++code) {
    const auto op = static_cast<Op>(code);
    const std::string name = (isApproximate(op) ? "approximate_" : "") + std::string(nameOf(op));
    Exprs operands = op == Op::Select ? Exprs{cast(DType::Bool, a), a, b} : Exprs{a, b, a};
    operands.resize(arityOf(op));
    results.emplace_back(name, ifDefined([&] { return apply(op, operands); }));
  }
  for (const DType other : allDtypes()) {
    results.emplace_back(named("cast", other), portableCast(other, a));
    results.emplace_back(named("bitcast", other), ifDefined([&] { return bitcast(other, a); }));
  }
  results.emplace_back("uncontracted", ifDefined([&] { return a * b + a; }));
  for (const Scalar value : awkwardValues(dtype)) {
    const Expr literal = constant(dtype, value);
    const std::string suffix = std::to_string(results.size());
    results.emplace_back("literal" + suffix, select(cast(DType::Bool, a), literal, b));
    results.emplace_back("quotient" + suffix, ifDefined([&] { return floorDiv(a, literal); }));
  }
  std::erase_if(results, [](const auto& result) { return !result.second.defined(); });
  return results;
}

Sample scalarArguments() {
  Sample sample{.kernel = {.name = "scalar_arguments", .narrowIndices = true}};
  const Grid grid;
  Stmts stores;
  for (const DType dtype : allDtypes()) {
    const Expr value =
        sample.addScalar(symbol(named("in", dtype), dtype), Scalar::ofInteger(dtype, -5));
    const Buffer out = sample.addBuffer(named("out", dtype), dtype, kBlocks * kThreads);
    stores.emplace_back(Store{out, {grid.position}, value});
  }
  sample.kernel.body = grid.each(stores);
  return sample;
}

/// Its names are also C's and CUDA's.
Sample boundedDivision() {
  Sample sample{.kernel = {.name = "exp", .narrowIndices = true}};
  const Grid grid;
  const Buffer out = sample.addBuffer("float", DType::Index, kBlocks * kThreads);
  const Expr positive = sample.addScalar(symbol("threadIdx", DType::Index, {.min = 1}), {7});
  const Expr zero = sample.addScalar(symbol("t0", DType::Index, {.min = 0}), {0});
  const Expr& i = grid.position;
  const Expr value = floorDiv(i, positive) * 10000 + floorMod(i - 100, positive) * 100 +
                     floorDiv(i - 100, positive) + floorDiv(i, zero) + floorMod(i, zero);
  sample.kernel.body = grid.each({Store{out, {i}, value}});
  return sample;
}

Sample maskedVector() {
  Sample sample{.kernel = {.name = "masked_vector"}};
  const Grid grid;
  constexpr int64_t kElements = kBlocks * kThreads * 4 - 7;
  const Buffer x = sample.addBuffer("x", DType::Float32, kElements);
  const Buffer out = sample.addBuffer("out", DType::Float32, kElements);
  const Expr lane = counter("lane", 4);
  const Expr first = grid.position * 4;
  const Expr value = alignedLoad(x, first + lane);
  const Stmt body = Block{{Check{lt(first + lane, kElements)},
                           If{lt(value, 3), alignedStore(out, first + lane, load(x, {first})),
                              Store{out, {first + lane}, -value}}}};
  sample.kernel.body =
      grid.each({withExtent(loopOver(lane, LoopKind::Vector, body), minOf(kElements - first, 4))});
  return sample;
}

Sample updateInPlace() {
  Sample sample{.kernel = {.name = "update_in_place"}};
  const Grid grid;
  const Buffer x = sample.addBuffer("x", DType::Int32, kBlocks * kThreads * 4);
  const Expr lane = counter("lane", 4);
  const Expr index = grid.position * 4 + lane;
  const Store doubling = alignedStore(x, index, alignedLoad(x, index) * 2);
  const Stmt twice = loopOver(lane, LoopKind::Vector, Block{{doubling, doubling}});
  sample.kernel.body = grid.each({twice, loopOver(counter("k", 3), twice)});
  return sample;
}

/// Reverses each block's elements three times, by way of shared memory.
Sample sharedMemory() {
  Sample sample{.kernel = {.name = "shared_memory"}};
  const Grid grid;
  const Buffer x = sample.addBuffer("x", DType::Int16, kBlocks * kThreads);
  const Buffer tile = Buffer::flat("tile", DType::Int16);
  const Stmt reverse =
      Block{{grid.threads(Store{tile, {grid.thread}, load(x, {grid.position}) + 1}), Barrier{},
             grid.threads(Store{x, {grid.position}, load(tile, {kThreads - 1 - grid.thread})}),
             Barrier{}}};
  sample.kernel.body = grid.blocks(Allocate{tile, kThreads, loopOver(counter("k", 3), reverse)});
  return sample;
}

Sample shuffles() {
  Sample sample{.kernel = {.name = "shuffles"}};
  const Grid grid;
  const Expr mirror = grid.thread + kWarpSize - 1 - floorMod(grid.thread, kWarpSize) * 2;
  Stmts stores;
  for (const DType dtype : allDtypes()) {
    const Buffer x = sample.addBuffer(named("x", dtype), dtype, kBlocks * kThreads);
    const Expr value = apply(Op::Shuffle, {load(x, {grid.position}), mirror});
    stores.emplace_back(Store{x, {grid.position}, value});
  }
  sample.kernel.body = grid.each(stores);
  return sample;
}

/// Groups of eight threads take different branches and loop for different times.
Sample divergentShuffles() {
  Sample sample{.kernel = {.name = "divergent_shuffles"}};
  const Grid grid;
  const Buffer x = sample.addBuffer("x", DType::Int32, kBlocks * kThreads);
  const Expr group = floorDiv(grid.thread, 8);
  const Expr neighbour = group * 8 + floorMod(grid.thread + 1, 8);
  const Expr own = load(x, {grid.position});
  const Buffer sum = Buffer::flat("sum", DType::Int32);
  const Exprs first = {indexConstant(0)};
  const Store add{sum, first, own + apply(Op::Shuffle, {load(sum, first), neighbour})};
  const Block rotation{{Store{sum, first, own}, For{counter("k", 8), group, add},
                        Store{x, {grid.position}, load(sum, first)}}};
  const If branch{eq(floorMod(group, 3), 0),
                  Store{x, {grid.position}, apply(Op::Shuffle, {own, neighbour})}, rotation};
  sample.kernel.body =
      grid.blocks(Allocate{sum, 1, Block{{grid.threads(branch), Barrier{}}}, /*perThread=*/true});
  return sample;
}

Sample atomics() {
  Sample sample{.kernel = {.name = "atomics"}};
  const Grid grid;
  Stmts stores;
  for (const DType dtype : {DType::Int32, DType::Int64, DType::Float32, DType::Float64}) {
    const Buffer bins = sample.addBuffer(named("bins", dtype), dtype, 5);
    stores.emplace_back(Store{
        bins, {floorMod(grid.position, 5)}, cast(dtype, grid.thread - 40), StoreKind::AtomicAdd});
  }
  sample.kernel.body = grid.each(stores);
  return sample;
}

/// Each thread loops as often as its number says, and keeps its sum across a barrier.
Sample runningSums() {
  Sample sample{.kernel = {.name = "running_sums"}};
  const Grid grid;
  const Buffer x = sample.addBuffer("x", DType::Int64, kBlocks * kThreads);
  const Buffer out = sample.addBuffer("out", DType::Int64, kBlocks * kThreads);
  const Buffer sum = Buffer::flat("sum", DType::Int64);
  const Exprs first = {indexConstant(0)};
  const Expr k = counter("k", kThreads);
  const Block add{{Store{sum, first, constant(DType::Int64, 1)},
                   For{k, grid.thread, Store{sum, first, load(sum, first) * 3 + load(x, {k})}}}};
  const Block finish{
      {Store{out, {grid.position}, load(sum, first)}, Check{lt(load(x, {grid.position}), 100)}}};
  const Block steps{{grid.threads(add), Barrier{}, grid.threads(finish)}};
  sample.kernel.body = grid.blocks(Allocate{sum, 1, steps, /*perThread=*/true});
  return sample;
}

}  // namespace

Buffer Sample::addBuffer(const std::string& name, DType dtype,
                         const std::vector<Scalar>& contents) {
  Bytes& bytes = buffers.emplace_back(contents.size() * byteSize(dtype));
  for (size_t position = 0; position < contents.size(); ++position) {
    contents[position].write(dtype, &bytes[position * byteSize(dtype)]);
  }
  return kernel.buffers.emplace_back(Buffer::flat(name, dtype));
}

Buffer Sample::addBuffer(const std::string& name, DType dtype, int64_t elements) {
  std::vector<Scalar> contents;
  contents.reserve(elements);
  for (int64_t position = 0; position < elements; ++position) {
    contents.push_back(Scalar::ofInteger(dtype, (position * 7 + std::ssize(buffers)) % 23 - 5));
  }
  return addBuffer(name, dtype, contents);
}

Expr Sample::addScalar(const Expr& symbol, Scalar value) {
  scalars.push_back(value);
  return kernel.scalars.emplace_back(symbol);
}

std::vector<Bytes> Sample::interpret() const {
  std::vector<Bytes> results = buffers;
  std::vector<void*> pointers;
  std::vector<int64_t> lengths;
  for (size_t position = 0; position < results.size(); ++position) {
    pointers.push_back(results[position].data());
    lengths.push_back(std::ssize(results[position]) / byteSize(kernel.buffers[position].dtype));
  }
  const Launch launch{pointers.data(), scalars.data(), lengths.data()};
  ensure(makeInterpreter()->compile(kernel)->run(launch), "a sample passes its checks");
  return results;
}

Sample everyOperation(DType dtype, bool narrowIndices) {
  Sample sample{.kernel = {.name = named(narrowIndices ? "narrow_operations" : "operations", dtype),
                           .narrowIndices = narrowIndices}};
  const std::vector<Scalar> values = awkwardValues(dtype);
  const auto count = std::ssize(values);
  const Buffer input = sample.addBuffer("input", dtype, values);
  const Grid grid{counter("block", count), counter("thread", count), {}};
  Stmts stores;
  for (const auto& [name, result] :
       everyResult(load(input, {grid.block}), load(input, {grid.thread}))) {
    const Buffer out = sample.addBuffer(name, result.dtype(), count * count);
    stores.emplace_back(Store{out, {grid.block * count + grid.thread}, result});
  }
  sample.kernel.body = grid.each(stores);
  return sample;
}

Sample vectorCopy(DType dtype, int lanes) {
  Sample sample{.kernel = {.name = named("copy" + std::to_string(lanes), dtype)}};
  const Grid grid;
  const int64_t elements = kBlocks * kThreads * lanes;
  const Buffer x = sample.addBuffer("x", dtype, elements);
  const Buffer y = sample.addBuffer("y", dtype, elements / kBlocks);
  const Buffer xCopy = sample.addBuffer("x_copy", dtype, elements);
  const Buffer yCopy = sample.addBuffer("y_copy", dtype, elements);
  const Expr lane = counter("lane", lanes);
  const Expr index = grid.position * lanes + lane;
  const Block copies{{alignedStore(xCopy, index, alignedLoad(x, index)),
                      alignedStore(yCopy, index, alignedLoad(y, index, eq(grid.block, 0)))}};
  sample.kernel.body = grid.each({loopOver(lane, LoopKind::Vector, copies)});
  return sample;
}

Sample scaleAndShift(int64_t elements) {
  Sample sample{.kernel = {.name = "scale_and_shift"}};
  const Buffer x = sample.addBuffer("x", DType::Float32, elements);
  const Buffer out = sample.addBuffer("out", DType::Float32, elements);
  const Expr n = sample.addScalar(symbol("n", DType::Index, {.min = 0}), {elements});
  const Expr scale =
      sample.addScalar(symbol("scale", DType::Float32), Scalar::ofDouble(DType::Float32, 0.3));
  const Grid grid{loopVariable("block", ceilDiv(n, kThreads))};
  const Store store{out, {grid.position}, load(x, {grid.position}) * scale + 0.1};
  sample.kernel.body = grid.each({If{lt(grid.position, n), store}});
  return sample;
}

std::vector<Sample> allSamples() {
  std::vector<Sample> samples = {
      scalarArguments(),
      boundedDivision(),
      maskedVector(),
      updateInPlace(),
      sharedMemory(),
      shuffles(),
      divergentShuffles(),
      atomics(),
      runningSums(),
      scaleAndShift(1000),
      everyOperation(DType::Index, true),
  };
  for (const DType dtype : allDtypes()) {
    samples.push_back(everyOperation(dtype));
    samples.push_back(vectorCopy(dtype, 2));
    samples.push_back(vectorCopy(dtype, 16));
  }
  return samples;
}

}  // namespace fusewire
