// `aten::__interpolate`, which some versions of PyTorch script `F.interpolate` as. It picks another
// operator by its mode and the input's rank.

#include "tensorexpr/operators/nn/interpolate.h"

#include <algorithm>
#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

struct Mode {
  std::string_view name;
  int64_t rank;  ///< Of an image.
  std::string_view op;
  bool takesCorners = false;
};

constexpr std::array<Mode, 10> kModes = {{
    {"nearest", 1, "aten::upsample_nearest1d"},
    {"nearest", 2, "aten::upsample_nearest2d"},
    {"nearest", 3, "aten::upsample_nearest3d"},
    {"area", 1, "aten::adaptive_avg_pool1d"},
    {"area", 2, "aten::adaptive_avg_pool2d"},
    {"area", 3, "aten::adaptive_avg_pool3d"},
    {"linear", 1, "aten::upsample_linear1d", true},
    {"bilinear", 2, "aten::upsample_bilinear2d", true},
    {"trilinear", 3, "aten::upsample_trilinear3d", true},
    {"bicubic", 2, "aten::upsample_bicubic2d", true},
}};

/// An argument that has an item for each axis, or is one for all.
Value::List perAxis(Call& call, std::string_view name, int64_t rank) {
  const Value& given = call.get(name);
  Value::List items = given.is<Value::List>() ? given.as<Value::List>() : Value::List(rank, given);
  refuseUnless(std::ssize(items) == rank, "a list has the wrong length");
  return items;
}

Value::List scaledSizes(Call& call, const Tensor& input, const Value::List& scales) {
  constexpr double kMaxSize = 0x1p24;
  Value::List sizes;
  for (const Value& item : scales) {
    const Expr& scale = item.as<Expr>();
    refuseUnless(call.has("recompute_scale_factor") ||
                     call.assume().holds(eq(scale, apply(Op::Floor, {scale}))),
                 "eager warns about this scale");
    const Expr size = cast(DType::Float64, input.sizes()[2 + sizes.size()]) * scale;
    refuseUnless(call.assume().holds(ge(size, 1) & lt(size, kMaxSize)), "a scale is out of range");
    sizes.emplace_back(cast(DType::Index, cast(DType::Int64, size)));
  }
  return sizes;
}

Value interpolate(Call& call) {
  ResizingCall chosen = resizingCallOf(call);
  return lowerCall(findOperator(chosen.op, /*involvesTensors=*/true).value(), call.lowering(),
                   std::move(chosen.arguments));
}

}  // namespace

ResizingCall resizingCallOf(Call& call) {
  const Tensor input = call.tensor("input");
  const int64_t rank = input.rank() - 2;
  const auto* mode = std::ranges::find_if(kModes, [&](const Mode& candidate) {
    return candidate.name == call.text("mode") && candidate.rank == rank;
  });
  refuseUnless(mode != kModes.end(), "the mode is not supported for this rank");
  refuseUnless(!call.flag("antialias"), "antialiasing is not supported");
  refuseUnless(call.has("align_corners") == mode->takesCorners,
               "eager raises or warns about `align_corners`");
  refuseUnless(call.has("size") != call.has("scale_factor"), "it takes sizes or scales");

  std::vector<Argument> arguments = {{"self", input}};
  if (mode->takesCorners) {
    arguments.push_back({"align_corners", call.get("align_corners")});
  }
  if (call.has("size")) {
    arguments.push_back({"output_size", perAxis(call, "size", rank)});
  } else {
    const Value::List scales = perAxis(call, "scale_factor", rank);
    const Value::List sizes = scaledSizes(call, input, scales);
    const bool usesScales = call.has("recompute_scale_factor") &&
                            !call.flag("recompute_scale_factor") && mode->name != "area";
    arguments.front().name = usesScales ? "input" : "self";
    arguments.push_back(usesScales ? Argument{"scale_factors", scales}
                                   : Argument{"output_size", sizes});
  }
  return {mode->op, std::move(arguments)};
}

Operators interpolateOperators() {
  return {{"aten::__interpolate", interpolate}};
}

}  // namespace fusewire
