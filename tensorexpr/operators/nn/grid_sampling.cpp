// Reads a batch of images at the points of a grid, on which each image spans [-1, 1].

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/nn/interpolation.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Up to here, eager's time goes mostly to the call.
constexpr int64_t kMaxSamplesOnCpu = 512;

// Numbered as in ATen.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

template <typename Choice>
Choice oneOfThree(Call& call, std::string_view name) {
  const int64_t number = call.integer(name);
  refuseUnless(number >= 0 && number < 3, "a mode is unknown");
  return static_cast<Choice>(number);
}

struct Sampling {
  Interpolation interpolation = Interpolation::Linear;
  Outside outside = Outside::Zeros;
  bool alignsCorners = false;
  bool isOnCpu = false;
};

/// An element to read along one axis. One that is not inside counts as 0.
struct Tap {
  Expr index;
  Expr isInside;
  Expr weight;  ///< Null for the only tap.
};

/// One side of the images. On it, the centres of the elements are whole numbers.
class SampledAxis {
 public:
  SampledAxis(Assumptions& assume, const Sampling& sampling, const Expr& size, DType precision)
      : assume_(&assume), sampling_(sampling), size_(size), last_(cast(precision, size - 1)) {}

  /// Of a point of the grid.
  Expr positionOf(const Expr& coordinate) const {
    const Expr half = constant(last_.dtype(), 0.5);
    const Expr position = sampling_.alignsCorners
                              ? (coordinate + 1) * (last_ * half)
                              : multiplyAdd(coordinate + 1, (last_ + 1) * half, -half);
    // A cubic moves each of its taps instead.
    return sampling_.interpolation == Interpolation::Cubic ? position : movedInside(position);
  }

  std::vector<Tap> tapsAround(const Expr& position) const {
    if (sampling_.interpolation == Interpolation::Nearest) {
      return {tapAt(apply(Op::Round, {position}), {})};
    }
    const Expr floor = apply(Op::Floor, {position});
    const Expr fraction = position - floor;
    if (sampling_.interpolation == Interpolation::Linear) {
      return {tapAt(floor, 1 - fraction), tapAt(floor + 1, fraction)};
    }
    std::vector<Tap> taps;
    for (const Expr& weight : cubicWeights(fraction)) {
      taps.push_back(tapAt(movedInside(floor + (std::ssize(taps) - 1)), weight));
    }
    return taps;
  }

 private:
  Tap tapAt(const Expr& whole, const Expr& weight) const {
    return {nearestIndex(*assume_, whole, size_), ge(whole, 0) & le(whole, last_), weight};
  }

  Expr movedInside(const Expr& position) const {
    if (sampling_.outside == Outside::Zeros) {
      // A GPU takes what is not finite as far outside, where the CPU's weights become NaN.
      const int64_t farOutside = -100;
      return sampling_.isOnCpu ? position
                               : select(lt(absolute(position), kInfinity), position, farOutside);
    }
    const Expr near = sampling_.outside == Outside::Reflection ? reflected(position) : position;
    return atMost(select(gt(near, 0), near, 0), last_);
  }

  /// Between two mirrors, which stand at the outermost centres or at the edges.
  Expr reflected(const Expr& position) const {
    const double margin = sampling_.alignsCorners ? 0 : 0.5;
    const Expr period = (last_ + 2 * margin) * 2;
    const Expr distance = absolute(position + margin);
    const Expr periods = apply(Op::Trunc, {distance / period});
    const Expr rest = sampling_.isOnCpu ? multiplyAdd(-periods, period, distance)
                                        : apply(Op::Rem, {distance, period});
    return atMost(rest, period - rest) - margin;
  }

  Assumptions* assume_;
  Sampling sampling_;
  Expr size_;
  Expr last_;
};

Expr blend(const std::vector<Tap>& taps, const std::function<Expr(const Tap&)>& valueAt) {
  Exprs values;
  Exprs weights;
  for (const Tap& tap : taps) {
    values.push_back(valueAt(tap));
    weights.push_back(tap.weight);
  }
  return taps.size() == 1 ? values.front() : weightedSum(values, weights);
}

void refuseUnsuitable(Assumptions& assume, const Tensor& images, const Tensor& grid,
                      const Sampling& sampling) {
  // Float32 holds every index below this.
  constexpr int64_t kMaxSize = 1 << 24;
  refuseUnless(images.rank() == 4 && grid.rank() == 4, "the images are not planes");
  refuseUnless(images.dtype() == grid.dtype() && images.device() == grid.device(),
               "the grid differs in dtype or device");
  refuseUnless(isFloat(images.dtype()), "it does not take this dtype");
  refuseUnless(!isReducedFloat(images.dtype()) ||
                   (!sampling.isOnCpu && sampling.interpolation != Interpolation::Cubic),
               "eager rounds the positions");
  refuseUnless(!hasNoElements(assume, images.sizes()) && !hasNoElements(assume, grid.sizes()),
               "a tensor is empty");
  refuseUnless(
      assume.match(images.sizes()[0], grid.sizes()[0]) && assume.holds(eq(grid.sizes()[3], 2)),
      "the grid's sizes do not suit");
  refuseUnless(assume.holds(lt(maxOf(images.sizes()[2], images.sizes()[3]), kMaxSize)),
               "the images are too large");
  // Eager's kernel has vectors too, and finds each point's taps only once for all channels.
  const Expr samples = images.sizes()[1] * product(std::span(grid.sizes()).first(3));
  refuseUnless(!sampling.isOnCpu || assume.holds(le(samples, kMaxSamplesOnCpu)),
               "ATen is faster at this size");
}

Value sampleGrid(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor images = call.tensor("input");
  const Tensor grid = call.tensor("grid");
  const Sampling sampling{oneOfThree<Interpolation>(call, "interpolation_mode"),
                          oneOfThree<Outside>(call, "padding_mode"), call.flag("align_corners"),
                          images.device().isCpu()};
  refuseUnsuitable(assume, images, grid, sampling);
  const DType precision = arithmeticType(images.dtype());
  const SampledAxis columns(assume, sampling, images.sizes()[3], precision);
  const SampledAxis rows(assume, sampling, images.sizes()[2], precision);

  // Stages of their own, since all channels share them.
  const Exprs points(grid.sizes().begin(), grid.sizes().end() - 1);
  const auto positionsAlong = [&](const SampledAxis& axis, int64_t coordinate) {
    return call.lowering().compute({precision, grid.device(), points, stridesFor(assume, points)},
                                   [&](Exprs indices) {
                                     indices.push_back(indexConstant(coordinate));
                                     return axis.positionOf(elementsOf(grid)(indices));
                                   });
  };
  const Tensor across = positionsAlong(columns, 0);
  const Tensor down = positionsAlong(rows, 1);

  const auto element = [&](const Exprs& indices) {
    const Exprs point = {indices[0], indices[2], indices[3]};
    const std::vector<Tap> tapsAcross = columns.tapsAround(across.at(point));
    const Expr value = blend(rows.tapsAround(down.at(point)), [&](const Tap& row) {
      return blend(tapsAcross, [&](const Tap& column) {
        const Expr read = elementsOf(images)({indices[0], indices[1], row.index, column.index});
        return select(row.isInside & column.isInside, read, 0);
      });
    });
    // There a GPU adds the taps to 0, which leaves no -0.
    const bool addsToZero = !sampling.isOnCpu && sampling.interpolation == Interpolation::Linear;
    return addsToZero ? value + 0 : value;
  };
  const Exprs sizes = {points[0], images.sizes()[1], points[1], points[2]};
  return call.lowering().compute(
      {images.dtype(), images.device(), sizes, stridesFor(assume, sizes)}, element);
}

}  // namespace

Operators gridSamplingOperators() {
  return {
      {"aten::grid_sampler", sampleGrid},
      {"aten::grid_sampler_2d", sampleGrid},
  };
}

}  // namespace fusewire
