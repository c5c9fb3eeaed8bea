#include "tensorexpr/operators/common/composer.h"

#include <string>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/table.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool takesAlpha(std::string_view name) {
  if (name.ends_with('_')) {
    name.remove_suffix(1);
  }
  return name == "add" || name == "sub";
}

}  // namespace

Tensor Composer::operator()(std::string_view name, const Tensor& self) const {
  return call(name, {{"self", self}});
}

Tensor Composer::operator()(std::string_view name, const Tensor& self, const Value& other) const {
  std::vector<Argument> arguments = {{"self", self}, {"other", other}};
  if (takesAlpha(name)) {
    arguments.push_back({"alpha", indexConstant(1)});
  }
  return call(name, std::move(arguments));
}

Tensor Composer::call(std::string_view name, std::vector<Argument> arguments) const {
  const std::optional<OperatorForm> op =
      findOperator("aten::" + std::string(name), /*involvesTensors=*/true);
  ensure(op.has_value(), "a composite is made of operators in the table");
  return lowerCall(*op, *lowering_, std::move(arguments)).as<Tensor>();
}

}  // namespace fusewire
