#include "fuser/program/autodiff/rules/rules.h"

#include <unordered_map>
#include <utility>

#include "tensorexpr/operators/families.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Table = std::unordered_map<std::string_view, Rule>;

std::string_view withoutNamespace(std::string_view name) {
  constexpr std::string_view kAten = "aten::";
  return name.starts_with(kAten) ? name.substr(kAten.size()) : name;
}

Table makeTable() {
  Table table;
  for (const auto family : {arithmeticRules, activationRules, viewRules, reductionRules,
                            indexingRules, productRules, einsumRules, convolutionRules, windowRules,
                            attentionRules, normalisationRules, lossRules}) {
    for (const Rule& rule : family()) {
      ensure(table.emplace(rule.name, rule).second, "an operator has one derivative rule");
    }
  }
  for (const Alias& alias : aliases()) {
    if (const auto original = table.find(withoutNamespace(alias.original));
        original != table.end()) {
      table.emplace(withoutNamespace(alias.name), Rule(original->second));
    }
  }
  return table;
}

}  // namespace

const Rule* findRule(std::string_view name) {
  // Never destroyed, since a thread may be compiling while the process exits.
  static const Table& table = *new Table(makeTable());
  const auto found = table.find(withoutNamespace(name));
  return found == table.end() ? nullptr : &found->second;
}

Differentiate unary(Term (*formula)(const Term&, const Term&, const Term&)) {
  return [formula](Pullback& op) {
    op.give(op.self(), formula(op.gradient(), op.self(), op.result()));
  };
}

Differentiate through(std::string_view overload, std::vector<std::string_view> names) {
  return [overload, names = std::move(names)](Pullback& op) {
    TermList arguments(1, op.gradient());
    for (const std::string_view name : names) {
      arguments.push_back(op[name]);
    }
    op.give(op.self(), aten(overload, std::move(arguments)));
  };
}

Differentiate stepwise(std::string_view overload, std::vector<std::string_view> names) {
  return [linear = through(overload, std::move(names))](Pullback& op) {
    linear(op);
    op.giveSummed("self", zerosLike(op.gradient()));
  };
}

Exprs sizesOfChannels(const Exprs& sizes) {
  Exprs aligned(sizes.size() - 1, indexConstant(1));
  aligned.front() = sizes[1];
  return aligned;
}

}  // namespace fusewire
