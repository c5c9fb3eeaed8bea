#include "fuser/frontend/common/operator_reader.h"

#include <algorithm>
#include <array>

#include "fuser/frontend/common/definitions.h"

namespace fusewire {
namespace {

/// A layer or its cell.
bool isRecurrent(std::string_view name) {
  return name.starts_with("aten::lstm") || name.starts_with("aten::gru") ||
         name.starts_with("aten::rnn_") || name == "aten::mkldnn_rnn_layer";
}

}  // namespace

bool computesFreshProducts(const c10::FunctionSchema& schema) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"aten::_trilinear", "aten::addmm", "aten::baddbmm", "aten::bilinear", "aten::bmm",
       "aten::linear", "aten::matmul", "aten::mm", "aten::tensordot"});
  const std::string& name = schema.name();
  return std::ranges::count(kNames, name) > 0 || name.starts_with("aten::conv") ||
         name == "aten::_int_mm" || name.starts_with("aten::_weight_int") ||
         name.starts_with("aten::_convolution") || name.ends_with("_attention_for_cpu") ||
         name.ends_with("_attention_for_cpu_backward") ||
         name == "aten::scaled_dot_product_attention" || isRecurrent(name) ||
         name == "aten::cosine_similarity" || name == "aten::pairwise_distance";
}

bool isWorthAGroupAlone(const c10::FunctionSchema& schema) {
  return computesFreshProducts(schema) || schema.name() == "aten::einsum";
}

std::optional<Instruction> readStep(const c10::FunctionSchema& schema, TracedCall traced,
                                    const Options& options) {
  const std::string& name = schema.name();
  const auto isAlias = [](const c10::Argument& result) { return result.alias_info() != nullptr; };
  // ATen's own may go ahead of a group, and some of their fake kernels are not exact.
  // One that writes may resize its argument, which no fake kernel shows.
  if (name.starts_with("aten::") || name.starts_with("prims::") || isExcluded(name, options) ||
      schema.is_mutable() || std::ranges::any_of(schema.returns(), isAlias) ||
      traced.listLengths.size() != schema.returns().size()) {
    return std::nullopt;
  }
  std::shared_ptr<const Operator> entry =
      tracedOperator(name, schema.overload_name(), std::move(traced));
  if (entry == nullptr) {
    return std::nullopt;
  }
  Instruction instruction = readOperator(schema, {entry.get()});
  instruction.ownEntry = std::move(entry);
  return instruction;
}

const char* whyUnfusible(std::string_view name, const c10::FunctionSchema* schema,
                         const Options& options) {
  if (schema != nullptr && !isExcluded(name, options)) {
    if (hasOutArgument(*schema)) {
      return "it has an out= argument";
    }
    if (findDefinition(*schema, options)) {
      return "its definition has an operator with no lowering";
    }
  }
  return whyUnknown(name, options);
}

}  // namespace fusewire
