#include "fuser/planning/history.h"

namespace fusewire {

void History::observe(const Description& call) {
  numbers_.resize(call.numbers.size());
  ++plans_;

  bool sawNewChange = false;
  size_t next = 0;
  for (const Token& token : call.signature.tokens) {
    if (token.kind == Token::Kind::Number) {
      ++next;
    } else if (token.kind == Token::Kind::Tensor) {
      const TensorNumbers where{next, static_cast<size_t>(token.count)};
      for (size_t dim = 0; dim < where.rank; ++dim) {
        const size_t position = where.size(dim);
        const int64_t size = call.numbers[position].bits;
        // Sizes of 0 and 1 always have plans of their own.
        if (size > 1 && !numbers_[position].varies && !isSteady(position, size)) {
          sawNewChange = true;
        }
      }
      next = where.end();
    }
  }
  sizeChanges_ += sawNewChange ? 1 : 0;
}

bool History::isSteady(size_t position, int64_t value) {
  Number& number = numbers_[position];
  number.first = number.first.value_or(value);
  number.varies = number.varies || number.first != value;
  return !number.varies;
}

}  // namespace fusewire
