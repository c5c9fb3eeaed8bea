#include "tensorexpr/operators/pointwise/literals.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Each number costs a select wherever the tensor is read, so longer lists are better in memory.
constexpr size_t kMaxNumbers = 32;

/// The lengths of the first list at each depth.
Exprs nestedSizes(const Value& data) {
  Exprs sizes;
  for (const Value* item = &data; item->is<Value::List>();) {
    const auto& list = item->as<Value::List>();
    refuseUnless(!list.empty(), "an empty list does not show its dtype");
    sizes.push_back(indexConstant(std::ssize(list)));
    item = &list.front();
  }
  return sizes;
}

/// In row-major order.
Exprs nestedNumbers(const Value& data, const Exprs& sizes) {
  Value::List level = {data};
  for (const Expr& size : sizes) {
    Value::List next;
    for (const Value& item : level) {
      const auto& list = item.as<Value::List>();
      refuseUnless(size.is(std::ssize(list)), "the lists differ in length");
      refuseUnless(next.size() + list.size() <= kMaxNumbers, "there are too many numbers");
      next.insert(next.end(), list.begin(), list.end());
    }
    level = std::move(next);
  }
  Exprs numbers;
  for (const Value& item : level) {
    numbers.push_back(item.as<Expr>());
  }
  return numbers;
}

}  // namespace

Tensor tensorOfNumbers(Call& call) {
  const Value& data = call.get(size_t{0});
  const Exprs sizes = nestedSizes(data);
  Exprs numbers = nestedNumbers(data, sizes);
  const DType given = numbers.front().dtype();
  const DType inferred =
      isFloat(given) ? call.lowering().globalState().defaultFloat : wrappedType(numbers.front());
  refuseUnless(!isReducedFloat(inferred), "the default dtype is a reduced float");
  const TensorType type = withSizes(call.assume(), requestedType(call, inferred), sizes);
  for (Expr& number : numbers) {
    refuseUnless(number.dtype() == given, "the numbers differ in type");
    // Only a lone number is checked for overflow.
    number = sizes.empty() ? checkedCast(call.assume(), inferred, number) : cast(inferred, number);
    number = cast(type.dtype, number);
  }
  return call.lowering().compute(type, [&](const Exprs& indices) {
    const Expr position = linearIndex(indices, type.strides);
    Expr element = numbers.front();
    for (int64_t next = 1; next < std::ssize(numbers); ++next) {
      element = select(eq(position, next), numbers[next], element);
    }
    return element;
  });
}

}  // namespace fusewire
