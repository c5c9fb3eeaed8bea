#include "loopnest/schedulers/cpu/depthwise.h"

#include <map>

#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/transforms/inline.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// With a row of seven weights and an input, the sums then fill AVX2's sixteen registers.
constexpr int64_t kMaxBlockWidth = 8;
/// Along a row. They are unrolled.
constexpr int64_t kMaxTaps = 15;
/// The least multiplications for a thread: about 3 microseconds.
constexpr int64_t kGrainProducts = 1 << 16;

constexpr DType kSumType = DType::Float32;
constexpr size_t kChannels = 1;
constexpr size_t kHeight = 2;
constexpr size_t kWidth = 3;

int lanesFor(const Target& target) {
  return target.vectorBytes / byteSize(kSumType);
}

Expr elementOf(const StridedView& view, const Exprs& indices,
               const Expr& predicate = boolConstant(true)) {
  const Buffer flat = Buffer::flat(view.buffer.name, view.buffer.dtype);
  return cast(kSumType, load(flat, {view.offset + linearIndex(indices, view.strides)}, predicate));
}

/// `body(i)` for `i` below `extent`, with no loop where that is once or never.
Stmt repeat(const std::string& name, const Expr& extent,
            const std::function<Stmt(const Expr&)>& body) {
  if (extent.is(0) || extent.is(1)) {
    return extent.is(0) ? Stmt() : body(indexConstant(0));
  }
  const Expr variable = loopVariable(name, extent);
  return loopOver(variable, body(variable));
}

class DepthwiseScheduler {
 public:
  DepthwiseScheduler(const Stage& stage, const LibraryCall& call, const ConvParams& conv,
                     const Target& target)
      : stage_(&stage),
        call_(&call),
        conv_(&conv),
        lanes_(lanesFor(target)),
        lane_(loopVariable("lane", indexConstant(lanes_))),
        width_(blockWidth(call.result.sizes[kWidth])),
        sums_(Buffer::flat(stage.buffer.name + "_sums", kSumType)),
        finished_(Buffer::flat(stage.buffer.name + "_finished", kSumType)) {}

  Stmt schedule() const {
    const Exprs& sizes = call_->result.sizes;
    const Exprs extents = {sizes[0], sizes[kHeight]};
    const Expr task = loopVariable("row", product(extents));
    const Exprs position = splitIndex(task, extents);
    const int64_t elements = width_ * lanes_;
    For rows = loopOver(
        task, Allocate{sums_, elements,
                       Allocate{finished_, elements, computeRow(position[0], position[1])}});
    rows.kind = LoopKind::Parallel;
    rows.grain = maxOf(floorDiv(kGrainProducts, product(weights().sizes) * sizes[kWidth]), 1);
    return flattenBuffers(rows);
  }

 private:
  /// The first element of a block, in the first lane.
  struct BlockStart {
    Expr image;
    Expr channel;
    Expr row;
    Expr column;
    bool isInterior = false;
  };

  /// As even as can be, so that a row of 14 is two blocks of 7.
  static int64_t blockWidth(const Expr& columns) {
    const Expr even = ceilDiv(columns, ceilDiv(columns, kMaxBlockWidth));
    return even.integer().value_or(kMaxBlockWidth);
  }

  const StridedView& source() const { return call_->operands[ExternOp::kSource]; }
  const StridedView& weights() const { return call_->operands[ExternOp::kWeights]; }
  int64_t taps() const { return weights().sizes[kWidth].integer().value_or(0); }
  Expr slot(const Expr& position) const { return position * lanes_ + lane_; }

  Stmt inVectors(const Stmts& statements) const {
    For loop = loopOver(lane_, Block{statements});
    loop.kind = LoopKind::Vector;
    loop.lanes = lanes_;
    return loop;
  }

  Stmt computeRow(const Expr& image, const Expr& row) const {
    const int64_t step = width_ * conv_->stride[1];
    const int64_t reach = step - conv_->stride[1] + (taps() - 1) * conv_->dilation[1];
    const int64_t padding = conv_->padding[1];
    const Expr count = ceilDiv(call_->result.sizes[kWidth], width_);
    const Expr interiorBegin = minOf(count, (padding + step - 1) / step);
    const Expr interiorEnd =
        maxOf(interiorBegin, ceilDiv(source().sizes[kWidth] + padding - reach, step));

    const auto blocks = [&](const Expr& begin, const Expr& end, bool isInterior) {
      return repeat("block", end - begin, [&](const Expr& position) {
        return computeAllChannels({image, {}, row, (begin + position) * width_, isInterior});
      });
    };
    return Block{{blocks(indexConstant(0), interiorBegin, false),
                  blocks(interiorBegin, interiorEnd, true), blocks(interiorEnd, count, false)}};
  }

  /// The last vector overlaps the one before it, where it would be partial.
  Stmt computeAllChannels(BlockStart block) const {
    const Expr& channels = call_->result.sizes[kChannels];
    return repeat("vector", ceilDiv(channels, lanes_), [&](const Expr& position) {
      block.channel = minOf(position * lanes_, channels - lanes_);
      return Block{{startSums(block), addTaps(block), storeSums(block)}};
    });
  }

  Stmt startSums(const BlockStart& block) const {
    const Expr start = call_->externOp.hasBias
                           ? elementOf(call_->operands[ExternOp::kBias], {block.channel + lane_})
                           : constant(kSumType, 0);
    Stmts statements;
    for (int64_t position = 0; position < width_; ++position) {
      statements.emplace_back(Store{sums_, {slot(indexConstant(position))}, start});
    }
    return inVectors(statements);
  }

  Stmt addTaps(const BlockStart& block) const {
    return repeat("tap", weights().sizes[kHeight], [&](const Expr& tapRow) {
      const Expr row =
          block.row * conv_->stride[0] - conv_->padding[0] + tapRow * conv_->dilation[0];
      return If{ge(row, 0) & lt(row, source().sizes[kHeight]), addRowOfTaps(block, row, tapRow)};
    });
  }

  /// In the order of the inputs, so that each is needed only briefly.
  Stmt addRowOfTaps(const BlockStart& block, const Expr& row, const Expr& tapRow) const {
    std::multimap<int64_t, std::pair<int64_t, int64_t>> uses;
    for (int64_t position = 0; position < width_; ++position) {
      for (int64_t tap = 0; tap < taps(); ++tap) {
        uses.emplace(position * conv_->stride[1] + tap * conv_->dilation[1],
                     std::pair(position, tap));
      }
    }
    const Expr channel = block.channel + lane_;
    const Expr zero = indexConstant(0);
    Stmts statements;
    for (const auto& [distance, use] : uses) {
      const Expr column = block.column * conv_->stride[1] - conv_->padding[1] + distance;
      const Expr exists = block.isInterior ? boolConstant(true)
                                           : ge(column, 0) & lt(column, source().sizes[kWidth]);
      if (!exists.is(0)) {
        const Expr input = elementOf(source(), {block.image, channel, row, column}, exists);
        const Expr weight =
            elementOf(weights(), {channel, zero, tapRow, indexConstant(use.second)});
        const Exprs sum = {slot(indexConstant(use.first))};
        statements.emplace_back(
            Store{sums_, sum, apply(Op::Fma, {input, weight, load(sums_, sum)})});
      }
    }
    return inVectors(statements);
  }

  /// By way of memory, so that the epilogue's code is there only once.
  Stmt storeSums(const BlockStart& block) const {
    Stmts copies;
    for (int64_t position = 0; position < width_; ++position) {
      const Exprs index = {slot(indexConstant(position))};
      copies.emplace_back(Store{finished_, index, load(sums_, index)});
    }
    const Expr position = loopVariable("column", indexConstant(width_));
    const Exprs indices = {block.image, block.channel + lane_, block.row, block.column + position};
    const Expr value = epilogueAt(indices, load(finished_, {slot(position)}));
    For columns = loopOver(position, inVectors({Store{stage_->buffer, indices, value}}));
    if (!block.isInterior) {
      columns.extent = minOf(call_->result.sizes[kWidth] - block.column, width_);
    }
    return Block{{inVectors(copies), columns}};
  }

  Expr epilogueAt(const Exprs& indices, const Expr& sum) const {
    const Buffer& result = call_->result.buffer;
    if (stage_->pieces.empty()) {
      return cast(result.dtype, sum);
    }
    Rewriter toSum([&](const Expr& node) {
      return node->buffer.name == result.name ? cast(result.dtype, sum) : node;
    });
    return toSum(valueAt(stage_->pieces.front(), indices));
  }

  const Stage* stage_;
  const LibraryCall* call_;
  const ConvParams* conv_;
  int lanes_;
  Expr lane_;
  int64_t width_;
  Buffer sums_;
  Buffer finished_;
};

}  // namespace

bool suitsDepthwiseKernel(const LibraryCall& call, const Target& target) {
  const std::optional<ConvParams>& conv = call.externOp.conv;
  const Exprs& kernel = call.operands[ExternOp::kWeights].sizes;
  return !target.isGpu && conv && conv->pass == Pass::Forward && !conv->isTransposed &&
         kernel.size() == kWidth + 1 && kernel[0].is(conv->groups) && kernel[1].is(1) &&
         conv->groups >= lanesFor(target) &&
         kernel[kWidth].integer().value_or(kMaxTaps + 1) <= kMaxTaps;
}

ScheduledCluster scheduleDepthwise(const Stage& stage, const Target& target) {
  const LibraryCall& call = stage.call.value();
  const Stmt body = DepthwiseScheduler(stage, call, call.externOp.conv.value(), target).schedule();
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}}};
}

}  // namespace fusewire
