#include "fuser/specialize/binder.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "fuser/planning/backends.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A stride as small as this comes from a step or from interleaved channels, and not from a size.
constexpr int64_t kLargestStep = 8;

/// A short axis is the innermost one, of a tensor that also has a long one. See `ShapeProfile`.
constexpr int64_t kLongestShortAxis = 4;
constexpr int64_t kLongAxis = 32;

}  // namespace

Value Binder::bindNext() {
  const Token& token = call_->signature.tokens.at(nextToken_++);
  switch (token.kind) {
    case Token::Kind::None:
      return {};
    case Token::Kind::Number:
      return bindScalar(token, nextNumber_++);
    case Token::Kind::Tensor:
      return bindTensor(token);
    case Token::Kind::List:
      return bindList(token);
    case Token::Kind::String: {
      std::string text;
      while (std::ssize(text) < token.length) {
        text += call_->signature.tokens.at(nextToken_++).character;
      }
      return text;
    }
    case Token::Kind::Device:
      return token.device;
    case Token::Kind::Quantized:
      return bindQuantized();
    case Token::Kind::Object:
      return bindObject();
    default:
      return unsupported(token.reason);
  }
}

Expr Binder::bindAsConstant(size_t position) {
  return assume_->identify(numberSymbol(position), indexConstant(valueAt(position)));
}

Expr Binder::bindAsSymbol(size_t position, DType dtype, Interval bounds) {
  return assume_->introduce(numberSymbol(position, dtype, bounds), call_->numbers[position]);
}

bool Binder::staysStatic(const Token& token, size_t position) {
  return isSteady(position) &&
         (token.isConstant || token.isAttribute || !shapeProfile_->allSizesVary());
}

Expr Binder::bindScalar(const Token& token, size_t position) {
  if (!isInteger(token.dtype)) {
    return bindAsSymbol(position, token.dtype);
  }
  // As an `Index`, since traced models keep sizes in tensors.
  if (staysStatic(token, position)) {
    assume_->markSteady(numberSymbol(position));
  }
  return cast(token.dtype, bindAsSymbol(position, DType::Index));
}

Value Binder::bindList(const Token& token) {
  Value::List items;
  while (std::ssize(items) < token.length) {
    items.push_back(bindNext());
  }
  const auto unsuitable = std::ranges::find_if(items, &Value::is<Value::Unsupported>);
  return unsuitable == items.end() ? Value(std::move(items)) : *unsuitable;
}

Value Binder::bindTensor(const Token& token) {
  const TensorNumbers where{nextNumber_, static_cast<size_t>(token.rank)};
  nextNumber_ = where.end();

  auto storage = std::make_shared<Storage>();
  storage->device = token.device;
  storage->input = tensors_.size();
  storage->isConstant = token.isConstant;
  storage->contents = Buffer::flat("in" + std::to_string(tensors_.size()), token.dtype);
  if (token.isConstant && token.isPrivate.holds) {
    privateWeights_.insert(storage->contents.name);
  }
  for (size_t dim = 0; dim < where.rank; ++dim) {
    storage->layout.sizes.push_back(bindSize(token, where, dim));
  }
  storage->layout.strides = bindStrides(token, where, storage->layout.sizes);
  storage->layout.offset = bindAsSymbol(where.offset(), DType::Index, {.min = 0});
  if (token.hasHostValue()) {
    storage->hostValue = bindScalar(token, where.hostValue());
  } else if (targetFor(token.device, *options_).isGpu) {
    storage->misalignment = bindMisalignment(where);
    misalignments_.emplace(storage->contents.name, storage->misalignment);
  }
  tensors_.emplace_back(std::move(storage), token.isWrappedNumber);
  if (token.needsGradient) {
    needGradients_.push_back(tensors_.back());
  }

  if (!token.hasHostValue() && !hasBackend(token.device, *options_)) {
    return unsupported(FallbackReason::Device);
  }
  if (token.encoding != Encoding::Plain) {
    return Value::Encoded{token.encoding, tensors_.back()};
  }
  return tensors_.back();
}

Value Binder::bindQuantized() {
  Value integers = bindNext();
  const Expr scale = bindNext().as<Expr>();
  const Expr zeroPoint = bindNext().as<Expr>();
  if (!integers.is<Tensor>()) {
    return integers;
  }
  return Value::Quantized{integers.as<Tensor>(), scale, zeroPoint};
}

Value Binder::bindObject() {
  const size_t object = nextObject_++;
  if (object >= call_->packedShapes.size() || call_->packedShapes[object] == nullptr) {
    return unsupported(FallbackReason::Type);
  }
  return Value::PackedWeights{object, call_->packedShapes[object]};
}

bool Binder::isShortAxis(TensorNumbers where, size_t dim) const {
  bool hasLongAxis = false;
  for (size_t other = 0; other < where.rank; ++other) {
    hasLongAxis = hasLongAxis || valueAt(where.size(other)) >= kLongAxis;
  }
  return hasLongAxis && valueAt(where.size(dim)) <= kLongestShortAxis &&
         valueAt(where.stride(dim)) == 1;
}

Expr Binder::bindSize(const Token& token, TensorNumbers where, size_t dim) {
  const size_t position = where.size(dim);
  const bool isPair = token.encoding == Encoding::Complex && dim + 1 == where.rank;
  if (valueAt(position) <= 1 || isPair || staysStatic(token, position) ||
      (isShortAxis(where, dim) && isSteady(position) && shapeProfile_->keepsShortAxis())) {
    return bindAsConstant(position);
  }
  return bindAsSymbol(position, DType::Index, {.min = 2});
}

Exprs Binder::bindStrides(const Token& token, TensorNumbers where, const Exprs& sizes) {
  std::vector<size_t> order(where.rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t dim) { return valueAt(where.stride(dim)); });

  Exprs strides(where.rank);
  // What a stride would be if it followed densely on one of the smaller ones, by its value now.
  std::map<int64_t, Expr> expected = {{0, indexConstant(0)}, {1, indexConstant(1)}};
  for (const size_t dim : order) {
    const size_t position = where.stride(dim);
    const int64_t value = valueAt(position);
    const bool isSettled = token.isConstant || (token.isAttribute && isSteady(position));
    if (shapeProfile_->allStridesVary() && !isSettled) {
      strides[dim] = bindAsSymbol(position, DType::Index, {.min = 0});
    } else if (expected.contains(value)) {
      strides[dim] = assume_->identify(numberSymbol(position), expected.at(value));
    } else if (value <= kLargestStep ? isSteady(position) : staysStatic(token, position)) {
      strides[dim] = bindAsConstant(position);
    } else {
      strides[dim] = bindAsSymbol(position, DType::Index, {.min = 2});
    }
    expected.emplace(value, strides[dim]);
    if (const int64_t size = valueAt(where.size(dim)); size > 1) {
      expected.emplace(value * size, strides[dim] * sizes[dim]);
    }
  }
  return strides;
}

Expr Binder::bindMisalignment(TensorNumbers where) {
  const size_t position = where.misalignment();
  // Where a view starts may follow from the sizes, but a storage starts aligned.
  const bool mayFollowSizes = shapeProfile_->someSizesVary() && valueAt(where.offset()) != 0;
  if (isSteady(position) && !mayFollowSizes) {
    return bindAsConstant(position);
  }
  return bindAsSymbol(position, DType::Index, {.min = 0});
}

Expr numberSymbol(size_t position, DType dtype, Interval bounds) {
  return symbol("n" + std::to_string(position), dtype, bounds);
}

Value::Unsupported unsupported(FallbackReason reason) {
  switch (reason) {
    case FallbackReason::Dtype:
      return {"a tensor of an unsupported dtype"};
    case FallbackReason::Device:
      return {"on a device that has no back end"};
    case FallbackReason::TensorKind:
      return {"not a plain strided tensor"};
    case FallbackReason::Gradient:
      return {"a tensor that needs a gradient"};
    case FallbackReason::Memory:
      return {"a tensor whose memory is missing or misaligned"};
    default:
      return {"of an unsupported type"};
  }
}

}  // namespace fusewire
