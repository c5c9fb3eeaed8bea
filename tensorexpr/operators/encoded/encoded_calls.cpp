// An operator that moves elements, or asks about their layout, is the same for any dtype. So its
// own lowering serves, on a plain tensor in the place of the encoded one.

#include "tensorexpr/operators/encoded/encoded_calls.h"

#include <algorithm>
#include <array>
#include <span>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/encoded/complex_arithmetic.h"
#include "tensorexpr/operators/encoded/complex_tensors.h"
#include "tensorexpr/operators/encoded/conversions.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr auto kLayoutQueries = std::to_array<std::string_view>(
    {"aten::dim", "aten::is_contiguous", "aten::len", "aten::numel", "aten::size", "aten::stride",
     "aten::sym_numel", "aten::sym_size", "aten::sym_stride", "prim::device", "prim::is_cpu",
     "prim::is_cuda", "prim::layout"});

constexpr auto kViews = std::to_array<std::string_view>(
    {"aten::_unsafe_view",     "aten::alias",     "aten::chunk",     "aten::expand",
     "aten::flatten",          "aten::mT",        "aten::narrow",    "aten::permute",
     "aten::reshape",          "aten::select",    "aten::slice",     "aten::split",
     "aten::split_with_sizes", "aten::squeeze",   "aten::t",         "aten::transpose",
     "aten::unbind",           "aten::unflatten", "aten::unsqueeze", "aten::view",
     "prim::ConstantChunk"});

/// These do to each part of a complex tensor what they would do to it alone.
constexpr auto kOfEachPart =
    std::to_array<std::string_view>({"aten::cat", "aten::clone", "aten::contiguous", "aten::index",
                                     "aten::index_select", "aten::stack", "aten::sum"});

bool isAmong(std::span<const std::string_view> names, const Operator& entry) {
  return std::ranges::count(names, entry.name) > 0;
}

/// Of the tensor that `self` stands for.
Tensor layoutOf(const Value::Encoded& self) {
  return isComplex(self) ? standInFor(self.plain) : self.plain;
}

/// `views` are of `standIn`: one, or a list.
Value viewsOf(const Value::Encoded& self, const Tensor& standIn, const Value& views) {
  if (views.is<Value::List>()) {
    Value::List all;
    for (const Value& view : views.as<Value::List>()) {
      all.push_back(viewsOf(self, standIn, view));
    }
    return all;
  }
  const auto& view = views.as<Tensor>();
  if (view.isSameObject(standIn)) {
    return self;
  }
  refuseUnless(view.sharesStorage(standIn), "it copies a complex or float8 tensor");
  return Value::Encoded{self.encoding, isComplex(self) ? pairsViewedAs(self.plain, view) : view};
}

std::optional<Value> lowerOnLayout(const Operator& entry, Call& call, const Value::Encoded& self) {
  if (entry.name == "prim::dtype") {
    return indexConstant(scalarTypeOfTensor(self));
  }
  if (entry.name == "aten::is_complex" || entry.name == "aten::is_floating_point") {
    return boolConstant(isComplex(self) == (entry.name == "aten::is_complex"));
  }
  const Tensor standIn = layoutOf(self);
  if (asksAboutLayout(entry)) {
    return lowerWithFirst(entry, call, standIn);
  }
  if (isViewOfAnyDtype(entry)) {
    return viewsOf(self, standIn, lowerWithFirst(entry, call, standIn));
  }
  if (entry.name == "aten::contiguous" &&
      isContiguous(call.assume(), standIn.layout(),
                   requestedFormat(call, MemoryFormat::Contiguous))) {
    return self;
  }
  return std::nullopt;
}

std::optional<Value> lowerComplexView(const Operator& entry, const Value::Encoded& self) {
  if (entry.name == "aten::real") {
    return selected(self.plain, self.plain.rank() - 1, indexConstant(0));
  }
  if (entry.name == "aten::conj") {
    return conjugateOf(self);
  }
  if (entry.name == "aten::resolve_conj" && self.encoding == Encoding::Complex) {
    return self;
  }
  return std::nullopt;
}

/// The first argument is a complex tensor, or a list of them.
Value lowerOnEachPart(const Operator& entry, Call& call) {
  const Value& first = call.get(size_t{0});
  const bool isList = first.is<Value::List>();
  Value::List reals;
  Value::List imaginaries;
  for (const Value& item : isList ? first.as<Value::List>() : Value::List(1, first)) {
    const auto [real, imaginary] = partsOf(call.lowering(), item);
    reals.emplace_back(real);
    imaginaries.emplace_back(imaginary);
  }
  const auto lowered = [&](const Value::List& parts) {
    return lowerWithFirst(entry, call, isList ? Value(parts) : parts.front()).as<Tensor>();
  };
  return joinedParts(call.lowering(), {lowered(reals), lowered(imaginaries)});
}

/// Vectors across the pairs of the last dimension are slower than ATen's, which add both parts.
void requireSumAlongPairs(Call& call) {
  const int64_t rank = call.get("self").as<Value::Encoded>().plain.rank() - 1;
  const std::vector<int64_t> dims =
      call.has("dim") ? distinctDims(call, "dim", rank) : std::vector<int64_t>();
  refuseUnless(dims.empty() || rank == 0 || std::ranges::count(dims, rank - 1) > 0,
               "ATen is faster");
}

bool holdsComplex(const Value& value) {
  return isComplex(value) || value.is<Value::ComplexNumber>() ||
         (value.is<Value::List>() && std::ranges::any_of(value.as<Value::List>(), isComplex));
}

}  // namespace

bool asksAboutLayout(const Operator& entry) {
  return isAmong(kLayoutQueries, entry);
}

bool isViewOfAnyDtype(const Operator& entry) {
  return isAmong(kViews, entry);
}

Value lowerWithFirst(const Operator& entry, Call& call, Value first) {
  refuseUnless(!call.has("dtype"), "it changes the dtype of a complex, float8 or quantised tensor");
  std::vector<Argument> arguments = call.arguments();
  for (size_t position = 0; position < arguments.size(); ++position) {
    call.get(position);
  }
  arguments.front().value = std::move(first);
  return lowerCall({&entry}, call.lowering(), std::move(arguments));
}

std::optional<Value> lowerEncodedCall(const Operator& entry, Call& call) {
  if (entry.kind == OperatorKind::Scalar || call.arguments().empty()) {
    return std::nullopt;
  }
  std::optional<Value> result = lowerEncodedConversion(entry.name, call);
  const Value& first = call.arguments().front().value;
  if (!result && first.is<Value::Encoded>()) {
    const auto& self = call.get(size_t{0}).as<Value::Encoded>();
    result = lowerOnLayout(entry, call, self);
    if (!result && isComplex(self)) {
      result = lowerComplexView(entry, self);
    }
  }
  if (result || std::ranges::none_of(call.arguments(), holdsComplex, &Argument::value)) {
    return result;
  }
  if (isAmong(kOfEachPart, entry) && holdsComplex(first)) {
    if (entry.name == "aten::sum") {
      requireSumAlongPairs(call);
    }
    return lowerOnEachPart(entry, call);
  }
  const Lower arithmetic = findComplexArithmetic(entry.name);
  return arithmetic ? std::optional(arithmetic(call)) : std::nullopt;
}

}  // namespace fusewire
