#include "fuser/specialize/shape_profile.h"

#include <algorithm>
#include <functional>
#include <unordered_set>
#include <utility>

namespace fusewire {
namespace {

/// Calls are erratic once this many inputs change independently, and that number times the plans so
/// far reaches the next. That leaves ten plans for a decoder, whose batch, new tokens and cache do.
constexpr size_t kMinIndependentInputs = 3;
constexpr size_t kMaxInputsTimesPlans = 33;
/// Or with this many plans, whatever sets them apart.
constexpr int kMaxPlans = 24;

/// Between the plans of erratic calls: these many calls at first, and then four times as many each
/// time. So the time spent compiling grows as the logarithm of the calls.
constexpr int64_t kFirstInterval = 64;
constexpr int kMaxQuadruplings = 12;

/// `onNumber` gets a position among the call's numbers.
void forEachInput(const InputMetadata& call, const std::function<void(TensorNumbers)>& onTensor,
                  const std::function<void(const Token&, size_t)>& onNumber = {}) {
  size_t next = InputMetadata::kFirstOfInputs;
  for (const Token& token : call.signature.tokens) {
    if (token.kind == Token::Kind::Number) {
      if (onNumber) {
        onNumber(token, next);
      }
      ++next;
    } else if (token.kind == Token::Kind::Tensor) {
      const TensorNumbers where{next, static_cast<size_t>(token.rank)};
      onTensor(where);
      next = where.end();
    }
  }
}

/// 0 for a contiguous tensor. It tells which strides are smaller, or larger, than they would be
/// then.
uint64_t layoutClassOf(const InputMetadata& call, TensorNumbers where) {
  uint64_t result = 0;
  uint64_t dense = 1;
  for (size_t dim = where.rank; dim-- > 0;) {
    const auto size = static_cast<uint64_t>(call.numbers[where.size(dim)].bits);
    const auto stride = static_cast<uint64_t>(call.numbers[where.stride(dim)].bits);
    if (size > 1 && stride != dense) {
      result = followedBy(result, 2 * dim + (stride < dense ? 0 : 1));
    }
    dense *= std::max<uint64_t>(size, 1);
  }
  return result;
}

uint64_t keyOf(const InputMetadata& call, size_t position) {
  const InputMetadata::Input& input = *std::prev(
      std::ranges::upper_bound(call.inputs, position, {}, &InputMetadata::Input::firstNumber));
  return uint64_t{input.key} << 32U | (position - input.firstNumber);
}

}  // namespace

void ShapeProfile::observe(const InputMetadata& call) {
  ++plans_;
  mayKeepShortAxes_ = true;

  bool sawNewChange = false;
  forEachInput(call, [&](TensorNumbers where) {
    for (size_t dim = 0; dim < where.rank; ++dim) {
      const size_t position = where.size(dim);
      const int64_t size = call.numbers[position].bits;
      // Sizes of 0 and 1 always have plans of their own.
      if (size > 1 && !numbers_[keyOf(call, position)].varies && !isSteady(call, position)) {
        sawNewChange = true;
      }
    }
  });
  sizeChanges_ += sawNewChange ? 1 : 0;
}

int64_t ShapeProfile::conclude(const InputMetadata& call) {
  const auto noteSize = [&](size_t position) {
    noteClass(call, position, sizeClassOf(call.numbers[position].bits));
  };
  const auto noteTensor = [&](TensorNumbers where) {
    for (size_t dim = 0; dim < where.rank; ++dim) {
      noteSize(where.size(dim));
    }
    noteClass(call, where.offset(), layoutClassOf(call, where));
  };
  forEachInput(call, noteTensor, [&](const Token& token, size_t position) {
    if (isInteger(token.dtype)) {
      noteSize(position);
    }
  });

  if (erraticPlans_ == 0 && !isErratic()) {
    return 0;
  }
  const int intervals = erraticPlans_++;
  return intervals == 0 ? 0 : kFirstInterval << 2 * std::min(intervals - 1, kMaxQuadruplings);
}

bool ShapeProfile::isSteady(const InputMetadata& call, size_t position) {
  const int64_t value = call.numbers[position].bits;
  Number& number = numbers_[keyOf(call, position)];
  number.first = number.first.value_or(value);
  number.varies = number.varies || number.first != value;
  return !number.varies;
}

bool ShapeProfile::stopKeepingShortAxes() {
  mayKeepShortAxes_ = false;
  return std::exchange(hasKeptShortAxis_, false);
}

void ShapeProfile::noteClass(const InputMetadata& call, size_t position, uint64_t value) {
  Course& course = courses_[keyOf(call, position)];
  course.first = course.first.value_or(value);
  course.changes = course.changes || course.first != value;
  course.hash = followedBy(course.hash, value);
}

bool ShapeProfile::isErratic() const {
  std::unordered_set<uint64_t> independent;
  for (const auto& [key, course] : courses_) {
    if (course.changes) {
      independent.insert(course.hash);
    }
  }
  return plans_ >= kMaxPlans || (independent.size() >= kMinIndependentInputs &&
                                 independent.size() * plans_ >= kMaxInputsTimesPlans);
}

}  // namespace fusewire
