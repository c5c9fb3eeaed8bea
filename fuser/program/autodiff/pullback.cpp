#include "fuser/program/autodiff/pullback.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace fusewire {
namespace {

Term seedOf(size_t result, TermList standIn) {
  return Term::of({.kind = TermNode::Kind::Seed,
                   .index = static_cast<uint32_t>(result),
                   .operands = std::move(standIn)});
}

bool mixesFloats(std::vector<Tensor> tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !isFloat(tensor.dtype()); });
  return std::ranges::adjacent_find(tensors, std::not_equal_to(), &Tensor::dtype) != tensors.end();
}

}  // namespace

Pullback::Pullback(Lowering& lowering, std::vector<Argument> arguments, const Value& results)
    : Call(lowering, std::move(arguments)),
      results_(results.is<Value::List>() ? results.as<Value::List>() : Value::List(1, results)),
      seeds_(1, seedOf(0, {})) {
  std::erase_if(results_, std::mem_fn(&Value::is<Value::None>));
  std::vector<Tensor> tensors = tensorsIn(this->arguments());
  appendTensors(results, tensors);
  mixesFloats_ = mixesFloats(std::move(tensors));
}

Term Pullback::operator[](std::string_view name) {
  return has(name) ? Term(get(name)) : Term::none();
}

TermList Pullback::gradients() {
  seeds_.clear();
  for (const Value& each : results_) {
    const auto& tensor = each.as<Tensor>();
    const TermList sizes(tensor.sizes().begin(), tensor.sizes().end());
    const Term standIn = aten("zeros", {sizes, scalarTypeOf(tensor.dtype())});
    seeds_.push_back(seedOf(seeds_.size(), TermList(1, standIn)));
  }
  return seeds_;
}

Term Pullback::extent(const Expr& size) {
  const Exprs& own = result().sizes();
  const auto found = std::ranges::find(own, size);
  if (size.integer() || found == own.end()) {
    return size;
  }
  return aten("size.int", {gradient(), int64_t{found - own.begin()}});
}

Term Pullback::shape(const Exprs& sizes) {
  TermList items;
  for (const Expr& size : sizes) {
    items.push_back(extent(size));
  }
  return items;
}

Term Pullback::reshaped(const Term& tensor, const Exprs& sizes) {
  return aten("reshape", {tensor, shape(sizes)});
}

Term Pullback::expanded(const Term& tensor, const Exprs& sizes) {
  return aten("expand", {tensor, shape(sizes)});
}

Term Pullback::summed(const Term& tensor, const Exprs& from, const Exprs& to) {
  return from == to ? tensor : aten("sum_to_size", {tensor, shape(to)});
}

void Pullback::give(const Value& argument, const Term& gradient) {
  if (argument.is<Tensor>()) {
    const auto& tensor = argument.as<Tensor>();
    shares_.push_back({tensor, mixesFloats_ ? castTo(tensor.dtype(), gradient) : gradient});
  }
}

void Pullback::give(const char* name, const Term& gradient) {
  if (has(name)) {
    give(get(name), gradient);
  }
}

void Pullback::giveSummed(const char* name, const Term& gradient) {
  if (has(name) && get(name).is<Tensor>()) {
    give(name, summed(gradient, result().sizes(), tensor(name).sizes()));
  }
}

void Pullback::giveNothing(const char* name) {
  if (has(name) && get(name).is<Tensor>()) {
    shares_.push_back({tensor(name)});
  }
}

void appendTensors(const Value& value, std::vector<Tensor>& tensors) {
  if (value.is<Tensor>()) {
    tensors.push_back(value.as<Tensor>());
  } else if (value.is<Value::List>()) {
    for (const Value& item : value.as<Value::List>()) {
      appendTensors(item, tensors);
    }
  }
}

std::vector<Tensor> tensorsIn(const Value& value) {
  std::vector<Tensor> tensors;
  appendTensors(value, tensors);
  return tensors;
}

std::vector<Tensor> tensorsIn(const std::vector<Argument>& arguments) {
  std::vector<Tensor> tensors;
  for (const Argument& argument : arguments) {
    appendTensors(argument.value, tensors);
  }
  return tensors;
}

}  // namespace fusewire
