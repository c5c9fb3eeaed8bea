#include "loopnest/graph/implementations/cpu/convolution_products.h"

#include <algorithm>
#include <numeric>

#include "loopnest/graph/implementations/cpu/panels.h"
#include "loopnest/graph/implementations/implementations.h"
#include "loopnest/schedulers/cpu/tiles/loop_writer.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire {
namespace {

/// Stored windows are at most this many times as large as the gradient that they multiply.
constexpr int64_t kMaxWindowsGrowth = 8;

Exprs withoutChannels(Exprs items) {
  items.erase(items.begin() + 1);
  return items;
}

Exprs withChannel(Exprs pixel, const Expr& channel) {
  pixel.insert(pixel.begin() + 1, channel);
  return pixel;
}

Exprs tapsOf(const Exprs& weights) {
  return {weights.begin() + kLeadingDims, weights.end()};
}

OperandExpr inChannelsLast(Expansion& expansion, const OperandExpr& images) {
  return expansion.copy(images, images.dtype(), channelsLastStrides(images.sizes));
}

OperandExpr byRows(Expansion& expansion, const Exprs& sizes, const Formula& element) {
  return OperandExpr::of(sizes, stridesFor(expansion.assume(), sizes), element);
}

/// In the arithmetic type, and dense.
OperandExpr multiply(Expansion& expansion, OperandExpr left, OperandExpr right) {
  Exprs sizes = right.sizes;
  sizes[sizes.size() - 2] = left.sizes[sizes.size() - 2];
  const DType dtype = arithmeticType(left.dtype());
  left.value = cast(dtype, left.value);
  right.value = cast(dtype, right.value);
  return implementMatmul(expansion, {Matmul(), {left, right}},
                         {dtype, Device(), sizes, stridesFor(expansion.assume(), sizes)});
}

/// Whether so many `channels` would leave most lanes idle.
bool hasNarrowGroups(Expansion& expansion, const Expr& channels, const TensorType& type) {
  return expansion.assume().holds(
      lt(channels, lanesOf(expansion.target(), arithmeticType(type.dtype)) / 2));
}

/// The taps that may reach one result. With a stride, only every so many do.
struct ReachingTaps {
  Exprs counts;
  std::vector<int64_t> steps;

  ReachingTaps(const ConvParams& conv, const Exprs& taps) {
    for (size_t dim = 0; dim < taps.size(); ++dim) {
      steps.push_back(conv.spreads() && conv.dilation[dim] == 1 ? conv.stride[dim] : 1);
      counts.push_back(ceilDiv(taps[dim], steps.back()));
    }
  }
};

}  // namespace

bool isBestTapByTap(Expansion& expansion, const Contraction& convolution, const TensorType& type) {
  const ConvParams& conv = *convolution.conv();
  const Exprs terms = convolution.termExtents();
  const Expr taps = product(std::span(terms).subspan(1));
  const int64_t steps =
      std::accumulate(conv.stride.begin(), conv.stride.end(), int64_t{1}, std::multiplies());
  if (steps > 1 && conv.spreads()) {
    // The products are at most this many times as large as the result.
    constexpr int64_t kMaxGrowth = 16;
    return expansion.assume().holds(le(taps, kMaxGrowth * steps));
  }
  // A stride leaves products unused. Up to this share of them costs less than idle lanes would.
  constexpr int64_t kMaxSteps = 4;
  // Adding up a tap's products takes as long as this many channels of them.
  constexpr int64_t kMinChannels = 16;
  const Expr isSmall = le(taps * type.sizes[1], terms.front() * 2);
  return conv.groups == 1 && steps <= kMaxSteps &&
         hasNarrowGroups(expansion, type.sizes[1], type) &&
         expansion.assume().holds(ge(terms.front(), kMinChannels) & isSmall);
}

OperandExpr convolveTapByTap(Expansion& expansion, const Contraction& convolution,
                             const TensorType& type) {
  const ConvParams& conv = *convolution.conv();
  // With few channels in the result, vectors run along its rows.
  const bool isPlanar = hasNarrowGroups(expansion, floorDiv(type.sizes[1], conv.groups), type);
  const OperandExpr& source = convolution.operands[ExternOp::kSource];
  const OperandExpr images = isPlanar ? source : inChannelsLast(expansion, source);
  const OperandExpr& weights = convolution.operands[ExternOp::kWeights];
  const Exprs pixels = withoutChannels(images.sizes);
  const Exprs taps = tapsOf(weights.sizes);
  const Expr groups = indexConstant(conv.groups);
  const Expr channels = convolution.termExtents().front();
  const Expr results = floorDiv(type.sizes[1], groups);
  const Exprs columns = joined(taps, {results});

  const auto pixelAt = [&](const Exprs& at) {
    return images.at(withChannel(splitIndex(at[1], pixels), at[0] * channels + at[2]));
  };
  const OperandExpr left =
      OperandExpr::of({groups, product(pixels), channels},
                      {groups, images.strides.back(), images.strides[1]}, pixelAt);
  const OperandExpr right =
      byRows(expansion, {groups, channels, product(columns)}, [&](const Exprs& at) {
        Exprs term = joined({at[1]}, splitIndex(at[2], columns));
        Exprs element(type.sizes.size(), indexConstant(0));
        element[1] = at[0] * results + term.back();
        term.pop_back();
        return weights.at(convolution.indexingAt(element, term).second);
      });
  const OperandExpr products =
      isPlanar ? transposed(multiply(expansion, transposed(right), transposed(left)))
               : multiply(expansion, left, right);

  const ReachingTaps reaching(conv, taps);
  const auto productFor = [&](const Exprs& element, const Exprs& turn) {
    Exprs tap;
    Expr isTap = boolConstant(true);
    for (size_t dim = 0; dim < taps.size(); ++dim) {
      const int64_t step = reaching.steps[dim];
      const Expr own =
          floorMod(element[kLeadingDims + dim] + conv.padding[dim], step) + turn[dim] * step;
      isTap = isTap & lt(own, taps[dim]);
      tap.push_back(minOf(own, taps[dim] - 1));
    }
    const Contraction::Indexing indexing =
        convolution.indexingAt(element, joined({indexConstant(0)}, tap));
    const Expr row = joinIndices(withoutChannels(indexing.first), pixels);
    const Expr column = joinIndices(joined(tap, {floorMod(element[1], results)}), columns);
    const Expr value = products.at(Exprs{floorDiv(element[1], results), row, column});
    return Reduction{Reducer::Sum, {select(isTap & indexing.exists, value, 0)}};
  };
  const OperandExpr sums = expansion.reduce(
      {products.dtype(), type.device, type.sizes,
       isPlanar ? stridesFor(expansion.assume(), type.sizes) : channelsLastStrides(type.sizes)},
      reaching.counts, productFor);
  return expansion.compute(
      type, [&](const Exprs& element) { return convolution.withBias(sums.at(element), element); });
}

bool isBestWindowByWindow(Expansion& expansion, const Contraction& convolution,
                          const TensorType& type) {
  // Storing a window takes as long as packing the weights of 10 channels.
  constexpr int64_t kChannelsPerWindow = 10;
  constexpr int64_t kMaxWindows = 32;
  constexpr int64_t kMinWeights = 1 << 13;
  const ConvParams& conv = *convolution.conv();
  const OperandExpr& weights = convolution.operands[ExternOp::kWeights];
  Assumptions& assume = expansion.assume();
  if (conv.pass != Pass::Forward || conv.isTransposed || conv.groups != 1 ||
      product(tapsOf(weights.sizes)).is(1) || isPrivate(expansion, weights) ||
      assume.estimate(product(weights.sizes)) < kMinWeights ||
      !isContiguous(assume, weights.layout())) {
    return false;
  }
  const Expr windows = product(withoutChannels(type.sizes));
  return assume.holds(le(windows, kMaxWindows) & le(windows * kChannelsPerWindow, type.sizes[1]));
}

OperandExpr convolveWindowByWindow(Expansion& expansion, const Contraction& convolution,
                                   const TensorType& type) {
  const OperandExpr& source = convolution.operands[ExternOp::kSource];
  const OperandExpr& weights = convolution.operands[ExternOp::kWeights];
  const Exprs pixels = withoutChannels(type.sizes);
  const Exprs terms = convolution.termExtents();
  const Exprs sizes = joined(pixels, terms);
  const OperandExpr windows = expansion.compute(
      {source.dtype(), Device(), sizes, stridesFor(expansion.assume(), sizes)},
      [&](const Exprs& at) {
        const auto firstTerm = at.begin() + std::ssize(pixels);
        const Contraction::Indexing indexing = convolution.indexingAt(
            withChannel({at.begin(), firstTerm}, indexConstant(0)), {firstTerm, at.end()});
        return select(indexing.exists, source.at(indexing.first), 0);
      });
  const OperandExpr left =
      byRows(expansion, {product(pixels), product(terms)}, [&](const Exprs& at) {
        return windows.at(joined(splitIndex(at[0], pixels), splitIndex(at[1], terms)));
      });
  const OperandExpr right = byRows(
      expansion, {type.sizes[1], product(terms)},
      [&](const Exprs& at) { return weights.at(joined({at[0]}, splitIndex(at[1], terms))); });
  const OperandExpr sums = multiply(expansion, left, transposed(right));
  return expansion.compute(type, [&](const Exprs& element) {
    const Expr row = joinIndices(withoutChannels(element), pixels);
    return convolution.withBias(sums.at(Exprs{row, element[1]}), element);
  });
}

OperandExpr weightsGradientByProducts(Expansion& expansion, const Contraction& gradient,
                                      const TensorType& type) {
  // One factor has an element for each pixel and each of the weights' first dimension. The other is
  // gathered through the taps.
  const ConvParams& conv = *gradient.conv();
  const OperandExpr direct = gradient.operands[conv.isTransposed ? 0 : 1];
  const OperandExpr gathered =
      inChannelsLast(expansion, gradient.operands[conv.isTransposed ? 1 : 0]);
  const Exprs pixels = gradient.termExtents();
  const Exprs taps = tapsOf(type.sizes);
  const Expr groups = indexConstant(conv.groups);
  const Expr rows = floorDiv(type.sizes[0], groups);
  const Expr& channels = type.sizes[1];
  const auto directAt = [&](const Expr& group, const Expr& row, const Expr& pixel) {
    return direct.at(withChannel(splitIndex(pixel, pixels), group * rows + row));
  };
  const auto gatheredAt = [&](const Expr& group, const Expr& tap, const Expr& channel,
                              const Expr& pixel) {
    const Exprs element = joined({group * rows, channel}, splitIndex(tap, taps));
    const auto [first, second, exists] = gradient.indexingAt(element, splitIndex(pixel, pixels));
    return select(exists, gathered.at(conv.isTransposed ? second : first), 0);
  };
  const auto tapOf = [&](const Exprs& element) { return joinIndices(tapsOf(element), taps); };

  if (conv.groups == 1 && hasNarrowGroups(expansion, channels, type) &&
      expansion.assume().holds(le(product(taps) * channels, rows * kMaxWindowsGrowth))) {
    // A first layer's few channels would leave most lanes idle, so its windows are stored as rows.
    const Expr zero = indexConstant(0);
    const auto windowAt = [&](const Exprs& at) {
      return gatheredAt(zero, floorDiv(at[0], channels), floorMod(at[0], channels), at[1]);
    };
    const OperandExpr sums = multiply(
        expansion, byRows(expansion, {product(taps) * channels, product(pixels)}, windowAt),
        byRows(expansion, {product(pixels), rows},
               [&](const Exprs& at) { return directAt(zero, at[1], at[0]); }));
    return expansion.compute(type, [&](const Exprs& element) {
      return sums.at(Exprs{tapOf(element) * channels + element[1], element[0]});
    });
  }
  const OperandExpr sums =
      multiply(expansion,
               byRows(expansion, {groups, indexConstant(1), rows, product(pixels)},
                      [&](const Exprs& at) { return directAt(at[0], at[2], at[3]); }),
               byRows(expansion, {groups, product(taps), product(pixels), channels},
                      [&](const Exprs& at) { return gatheredAt(at[0], at[1], at[3], at[2]); }));
  return expansion.compute(type, [&](const Exprs& element) {
    return sums.at(
        Exprs{floorDiv(element[0], rows), tapOf(element), floorMod(element[0], rows), element[1]});
  });
}

}  // namespace fusewire
