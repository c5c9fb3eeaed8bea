#include "fuser/planning/history.h"

#include <algorithm>
#include <utility>

namespace fusewire {

void History::observe(const Description& call) {
  ++plans_;
  mayKeepShortAxes_ = true;

  bool sawNewChange = false;
  size_t next = Description::kFirstOfInputs;
  for (const Token& token : call.signature.tokens) {
    if (token.kind == Token::Kind::Number) {
      ++next;
    } else if (token.kind == Token::Kind::Tensor) {
      const TensorNumbers where{next, static_cast<size_t>(token.count)};
      for (size_t dim = 0; dim < where.rank; ++dim) {
        const size_t position = where.size(dim);
        const int64_t size = call.numbers[position].bits;
        // Sizes of 0 and 1 always have plans of their own.
        if (size > 1 && !numberAt(call, position).varies && !isSteady(call, position)) {
          sawNewChange = true;
        }
      }
      next = where.end();
    }
  }
  sizeChanges_ += sawNewChange ? 1 : 0;
}

bool History::isSteady(const Description& call, size_t position) {
  const int64_t value = call.numbers[position].bits;
  Number& number = numberAt(call, position);
  number.first = number.first.value_or(value);
  number.varies = number.varies || number.first != value;
  return !number.varies;
}

bool History::stopKeepingShortAxes() {
  mayKeepShortAxes_ = false;
  return std::exchange(hasKeptShortAxis_, false);
}

History::Number& History::numberAt(const Description& call, size_t position) {
  const Description::Input& input = *std::prev(
      std::ranges::upper_bound(call.inputs, position, {}, &Description::Input::firstNumber));
  return numbers_[uint64_t{input.key} << 32U | (position - input.firstNumber)];
}

}  // namespace fusewire
