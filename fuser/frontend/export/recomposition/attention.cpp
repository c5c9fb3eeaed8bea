// PyTorch decomposes attention into this, where the repeats of heads and the mask are optional:
//
//     scores = bmm(query * s, transposed(repeated(key)) * s) + mask
//     result = bmm(where(all(scores == -inf), 0, softmax(scores)), repeated(value))

#include "fuser/frontend/export/recomposition/attention.h"

#include <algorithm>
#include <array>
#include <limits>

namespace fusewire::pt2 {
namespace {

class DecomposedAttention {
 public:
  explicit DecomposedAttention(Matcher& matcher) : matcher_(&matcher), graph_(&matcher.graph()) {}

  bool read(Id result) {
    Id weights = 0;
    Id scores = 0;
    if (!readProduct(result, weights, value_) || !readSoftmax(weights, scores)) {
      return false;
    }
    Id products = scores;
    Id mask = 0;
    const bool hasMask =
        matches(scores, call("add.Tensor", {into(products), into(mask), number(1)}));
    if (!readProducts(products) || graph_->sizesOf(products) != graph_->sizesOf(scores) ||
        dtypeOf(products) != dtypeOf(result) || (hasMask && !readMask(mask, scores))) {
      return false;
    }
    dropRepeats();
    return true;
  }

  /// Takes the operands from before they were widened, if all had that dtype.
  bool narrowTo(c10::ScalarType dtype) {
    const auto narrow = [&](Id* operand) {
      const Id wide = *operand;
      return matches(wide,
                     call("_to_copy.default", {into(*operand), anything(), none(), none()})) &&
             dtypeOf(*operand) == dtype && dtypeOf(wide) == c10::kFloat;
    };
    return c10::isReducedFloatingType(dtype) &&
           std::ranges::all_of(std::array{&query_, &key_, &value_}, narrow);
  }

  bool hasValidMask() const {
    return !mask_ || dtypeOf(*mask_) == c10::kBool || dtypeOf(*mask_) == dtypeOf(query_);
  }

  /// The result is contiguous, as that of `bmm` is.
  Id write(GraphWriter& writer) const {
    const bool hasGroups = graph_->sizesOf(query_)[kHeads] != graph_->sizesOf(key_)[kHeads];
    const Operands operands{{{query_}, {key_}, {value_}},
                            {{"attn_mask", mask_ ? Operand{*mask_} : writer.constant({})},
                             {"is_causal", writer.constant(isCausal_)},
                             {"scale", writer.constant(scale_)},
                             {"enable_gqa", writer.constant(hasGroups)}}};
    const Ids results =
        writer.call(findTarget("torch.ops.aten.scaled_dot_product_attention.default"), operands);
    return writer.call("contiguous.default", {{results.front()}});
  }

 private:
  static constexpr size_t kRank = 4;
  static constexpr size_t kHeads = 1;
  static constexpr double kHidden = -std::numeric_limits<double>::infinity();

  bool matches(Id id, const Pattern& pattern) const { return matcher_->matches(id, pattern); }
  c10::ScalarType dtypeOf(Id id) const { return graph_->values[id].example.dtype; }

  /// Of two tensors with the same batch and heads, which `bmm` takes as one dimension.
  bool readProduct(Id product, Id& left, Id& right) const {
    Id flatLeft = 0;
    Id flatRight = 0;
    const auto flattened = [](Id& flat, Id& operand) {
      const Pattern dense = perhaps("clone.default", call("expand.default", {into(operand)}));
      return into(flat, call("view.default", {dense}));
    };
    const Pattern both =
        call("bmm.default", {flattened(flatLeft, left), flattened(flatRight, right)});
    if (!matches(product, call("view.default", {both}))) {
      return false;
    }
    const Sizes& a = graph_->sizesOf(left);
    const Sizes& b = graph_->sizesOf(right);
    const auto keepsMatrices = [&](Id flat, const Sizes& sizes) {
      return graph_->sizesOf(flat).size() == kRank - 1 &&
             std::equal(sizes.begin() + 2, sizes.end(), graph_->sizesOf(flat).begin() + 1);
    };
    return a.size() == kRank && b.size() == kRank && a[0] == b[0] && a[kHeads] == b[kHeads] &&
           keepsMatrices(flatLeft, a) && keepsMatrices(flatRight, b) &&
           graph_->sizesOf(product) == Sizes{a[0], a[kHeads], a[2], b[3]};
  }

  bool readSoftmax(Id weights, Id& scores) const {
    const Pattern isSeen =
        call("logical_not.default", {call("eq.Scalar", {into(scores), number(kHidden)})});
    const Pattern seesNothing =
        call("logical_not.default", {call("any.dim", {isSeen, number(-1), number(1)})});
    const Pattern softmax = call("_softmax.default", {into(scores), number(-1), number(0)});
    const Pattern zeros = call("full_like.default", {softmax, number(0), none()});
    return matches(weights, call("where.self", {seesNothing, zeros, softmax})) ||
           matches(weights, call("_safe_softmax.default", {into(scores), number(-1), none()}));
  }

  bool readProducts(Id products) {
    Id transposed = 0;
    if (!readProduct(products, query_, transposed)) {
      return false;
    }
    takeScale(query_);
    takeScale(transposed);
    return matches(transposed, call("permute.default", {into(key_), integers({0, 1, 3, 2})})) &&
           graph_->sizesOf(key_).size() == kRank && graph_->sizesOf(query_).size() == kRank &&
           c10::isFloatingType(dtypeOf(query_)) && dtypeOf(key_) == dtypeOf(query_);
  }

  void takeScale(Id& operand) {
    Id plain = 0;
    Id factor = 0;
    const bool isScaled = matches(operand, call("mul.Scalar", {into(plain), into(factor)}));
    const c10::IValue* constant = isScaled ? graph_->constantAt(factor) : nullptr;
    if (constant != nullptr && constant->isDouble()) {
      scale_ *= constant->toDouble();
      operand = plain;
    }
  }

  bool readMask(Id addends, Id scores) {
    Id mask = addends;
    const auto scalar = [](double value) { return call("scalar_tensor.default", {number(value)}); };
    matches(addends, call("where.self", {into(mask), scalar(0), scalar(kHidden)}));
    isCausal_ = isLowerTriangle(mask, graph_->sizesOf(scores));
    mask_ = isCausal_ ? std::nullopt : std::optional(mask);
    return graph_->sizesOf(mask).size() >= 2 && c10::isFloatingType(dtypeOf(addends));
  }

  bool isLowerTriangle(Id mask, const Sizes& scores) const {
    Id queries = 0;
    Id keys = 0;
    const auto along = [](Id& range, double other) {
      return call("unsqueeze.default", {into(range, positions()), number(other)});
    };
    const Pattern ahead = call("sub.Tensor", {along(keys, -2), along(queries, -1), number(1)});
    const Pattern ones = call("full.default", {anything(), number(1)});
    return matches(mask,
                   call("logical_and.default", {call("le.Scalar", {ahead, number(0)}), ones})) &&
           graph_->sizesOf(queries) == Sizes{scores[2]} &&
           graph_->sizesOf(keys) == Sizes{scores[3]};
  }

  /// The heads of which `operand` repeats each.
  std::optional<Id> findRepeated(Id operand) const {
    Id heads = 0;
    Id repeats = 0;
    const Pattern copies =
        call("expand.default", {call("unsqueeze.default", {into(heads), number(2)})});
    if (!matches(operand,
                 call("view.default", {perhaps("clone.default", into(repeats, copies))})) ||
        graph_->sizesOf(heads).size() != kRank || graph_->sizesOf(operand).size() != kRank) {
      return std::nullopt;
    }
    Sizes merged = graph_->sizesOf(heads);
    Sizes apart = merged;
    merged[kHeads] = graph_->sizesOf(operand)[kHeads];
    const Sizes& expanded = graph_->sizesOf(repeats);
    apart.insert(apart.begin() + 2, expanded.size() > 2 ? expanded[2] : "");
    const bool fits = merged == graph_->sizesOf(operand) && apart == expanded;
    return fits ? std::optional(heads) : std::nullopt;
  }

  void dropRepeats() {
    const std::optional<Id> key = findRepeated(key_);
    const std::optional<Id> value = findRepeated(value_);
    if (key && value && graph_->sizesOf(*key)[kHeads] == graph_->sizesOf(*value)[kHeads]) {
      key_ = *key;
      value_ = *value;
    }
  }

  Matcher* matcher_;
  const Graph* graph_;
  Id query_ = 0;
  Id key_ = 0;
  Id value_ = 0;
  std::optional<Id> mask_;
  bool isCausal_ = false;
  double scale_ = 1;
};

/// The decomposition of the flash kernel narrows its result and then permutes it. A model that
/// widens the operands itself, for the sake of precision, has these two in the other order.
bool recomposeHalfPrecision(const Node& node, Matcher& matcher, GraphWriter& writer) {
  Id wide = 0;
  const Id result = node.outputs.front();
  const Pattern narrowed = call("_to_copy.default", {into(wide), anything(), none(), none()});
  DecomposedAttention attention(matcher);
  if (!matcher.matches(result, call("permute.default", {narrowed, integers({2, 0, 1, 3})})) ||
      !attention.read(wide) || !attention.narrowTo(matcher.graph().values[result].example.dtype) ||
      !attention.hasValidMask()) {
    return false;
  }
  writer.call("permute.default", {{attention.write(writer)}, {node.inputs[1]}});
  return true;
}

}  // namespace

bool recomposeAttention(const Node& node, Matcher& matcher, GraphWriter& writer) {
  if (node.calls("permute.default")) {
    return recomposeHalfPrecision(node, matcher, writer);
  }
  DecomposedAttention attention(matcher);
  if (!node.calls("view.default") || !attention.read(node.outputs.front()) ||
      !attention.hasValidMask()) {
    return false;
  }
  attention.write(writer);
  return true;
}

}  // namespace fusewire::pt2
