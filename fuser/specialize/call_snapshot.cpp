#include "fuser/specialize/call_snapshot.h"

#include <algorithm>
#include <span>

namespace fusewire {
namespace {

using Object = CallSnapshot::Object;

std::span<const Token> tokensOf(const Object& object, const CallSnapshot& call) {
  return std::span(call.everything.signature.tokens)
      .subspan(object.firstToken, object.endToken - object.firstToken);
}

std::span<const Scalar> numbersOf(const Object& object, const CallSnapshot& call) {
  return std::span(call.everything.numbers)
      .subspan(object.firstNumber, object.endNumber - object.firstNumber);
}

}  // namespace

std::vector<Device> CallSnapshot::gpus() const {
  std::vector<Device> devices;
  for (const Token& token : everything.signature.tokens) {
    if (!token.device.isCpu() && std::ranges::count(devices, token.device) == 0) {
      devices.push_back(token.device);
    }
  }
  return devices;
}

SnapshotReader::SnapshotReader(const CallSnapshot& call) : call_(&call) {
  description_.signature.ambient = call.everything.signature.ambient;
  description_.numbers = {call.everything.numbers[Description::kThreads]};
}

void SnapshotReader::restart() {
  reads_.clear();
  results_.clear();
  description_.signature.tokens.clear();
  description_.numbers.resize(Description::kFirstOfInputs);
  description_.inputs.clear();
}

ReadId SnapshotReader::perform(const Read& read) {
  if (read.kind == Read::Kind::Describe) {
    describe(read);
  }
  results_.push_back(resultOf(read));
  reads_.push_back(read);
  return reads_.size() - 1;
}

void SnapshotReader::performAll(const Reads& reads) {
  restart();
  for (const Read& read : reads) {
    perform(read);
  }
}

SnapshotReader::Result SnapshotReader::resultOf(const Read& read) const {
  const auto truth = [](bool value) { return Result{.dtype = DType::Bool, .number = {value}}; };
  switch (read.kind) {
    case Read::Kind::Frame: {
      const auto found = call_->frame.find(read.id);
      return found == call_->frame.end() ? Result() : Result{found->second};
    }
    case Read::Kind::Member: {
      const std::vector<CallSnapshot::ObjectId>& members = objectAt(read.subject).members;
      return read.detail < members.size() ? Result{members[read.detail]} : Result();
    }
    case Read::Kind::Item:
      return {itemFor(read)};
    case Read::Kind::Length:
      return {.dtype = DType::Index, .number = {std::ssize(objectAt(read.subject).items)}};
    case Read::Kind::Identity:
      return truth(areSame(read.subject, read.detail));
    case Read::Kind::GradMode:
      return truth(call_->isGradEnabled);
    case Read::Kind::Defined:
      return truth(objectAt(read.subject).hasDefinedTensor);
    default:
      return {};
  }
}

const Object& SnapshotReader::objectAt(ReadId read) const {
  return call_->objects[results_[read].object];
}

CallSnapshot::ObjectId SnapshotReader::itemFor(const Read& read) const {
  const std::vector<CallSnapshot::ObjectId>& items = objectAt(read.subject).items;
  const std::optional<size_t> position = read.positionAmong(items.size(), description_);
  return position ? items[*position] : CallSnapshot::kNone;
}

bool SnapshotReader::areSame(ReadId a, ReadId b) const {
  const Object& left = objectAt(a);
  const Object& right = objectAt(b);
  if (left.isAbsent || right.isAbsent) {
    return left.isAbsent && right.isAbsent;
  }
  if (left.isByValue && right.isByValue) {
    return std::ranges::equal(tokensOf(left, *call_), tokensOf(right, *call_)) &&
           std::ranges::equal(numbersOf(left, *call_), numbersOf(right, *call_));
  }
  return &left == &right;
}

void SnapshotReader::describe(const Read& read) {
  std::vector<Token>& tokens = description_.signature.tokens;
  std::vector<Scalar>& numbers = description_.numbers;
  description_.inputs.push_back({read.detail, static_cast<uint32_t>(numbers.size())});

  if (const Result& result = results_[read.subject]; result.dtype) {
    tokens.push_back(Token{.kind = Token::Kind::Number, .dtype = *result.dtype}.from(read.origin));
    numbers.push_back(result.number);
    return;
  }
  const Object& object = objectAt(read.subject);
  for (const Token& token : tokensOf(object, *call_)) {
    tokens.push_back(token.from(read.origin));
  }
  std::ranges::copy(numbersOf(object, *call_), std::back_inserter(numbers));
}

}  // namespace fusewire
