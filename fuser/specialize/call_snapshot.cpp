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
  metadata_.signature.globalState = call.everything.signature.globalState;
  metadata_.numbers = {call.everything.numbers[InputMetadata::kThreads]};
}

void SnapshotReader::restart() {
  sources_.clear();
  results_.clear();
  metadata_.signature.tokens.clear();
  metadata_.numbers.resize(InputMetadata::kFirstOfInputs);
  metadata_.inputs.clear();
  metadata_.packedShapes.clear();
}

SourceId SnapshotReader::perform(const GuardSource& source) {
  results_.push_back(evaluate(source, *this));
  sources_.push_back(source);
  return sources_.size() - 1;
}

void SnapshotReader::performAll(const GuardSources& sources) {
  restart();
  for (const GuardSource& source : sources) {
    perform(source);
  }
}

SnapshotReader::Result SnapshotReader::inFrame(ValueId id) const {
  const auto found = call_->frame.find(id);
  return found == call_->frame.end() ? none() : hold(found->second);
}

const Object& SnapshotReader::objectAt(SourceId source) const {
  return call_->objects[results_[source].object];
}

bool SnapshotReader::areSame(SourceId a, SourceId b) const {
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

void SnapshotReader::describe(const GuardSource& source) {
  std::vector<Token>& tokens = metadata_.signature.tokens;
  std::vector<Scalar>& numbers = metadata_.numbers;
  metadata_.inputs.push_back({source.detail, static_cast<uint32_t>(numbers.size())});

  if (const Result& result = results_[source.subject]; result.dtype) {
    tokens.push_back(
        Token{.kind = Token::Kind::Number, .dtype = *result.dtype}.from(source.origin));
    numbers.push_back(result.number);
    return;
  }
  const Object& object = objectAt(source.subject);
  for (const Token& token : tokensOf(object, *call_)) {
    tokens.push_back(token.from(source.origin));
    if (token.kind == Token::Kind::Object) {
      metadata_.packedShapes.push_back(object.packedShape);
    }
  }
  std::ranges::copy(numbersOf(object, *call_), std::back_inserter(numbers));
}

}  // namespace fusewire
