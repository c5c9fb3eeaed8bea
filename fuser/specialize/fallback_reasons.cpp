#include "fuser/specialize/fallback_reasons.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "fuser/planning/backends.h"

namespace fusewire {
namespace {

bool isTensorInMemory(const Token& token) {
  return token.kind == Token::Kind::Tensor && !token.hasHostValue();
}

bool hasTensor(std::span<const Token> tokens) {
  return std::ranges::any_of(tokens, [](const Token& token) {
    return isTensorInMemory(token) ||
           (token.kind == Token::Kind::Unsupported && token.reason != FallbackReason::Type);
  });
}

bool hasSupportedTensor(std::span<const Token> tokens, const Options& options) {
  return std::ranges::any_of(tokens, [&](const Token& token) {
    return isTensorInMemory(token) && hasBackend(token.device, options);
  });
}

/// Describes the inputs and attributes that the instructions from `begin` on use, in any branch,
/// and stops at the first supported tensor.
bool findsSupportedTensor(const Program& program, size_t begin, CallReader& call,
                          const Options& options) {
  const std::vector<Token>& tokens = call.metadata().signature.tokens;
  std::unordered_map<ValueId, std::optional<SourceId>> seen;  // Nothing for what is computed.
  const auto isSupported = [&](const GuardSource& source) {
    const SourceId subject = call.perform(source);
    seen[source.id] = subject;
    const size_t first = tokens.size();
    call.perform(describing(subject, source));
    return hasSupportedTensor(std::span(tokens).subspan(first), options);
  };
  for (const Instruction& instruction : std::span(program.instructions).subspan(begin)) {
    for (const ValueId id : instruction.inputs) {
      if (!seen.contains(id) && program.literal(id) == nullptr && isSupported({.id = id})) {
        return true;
      }
    }
    const auto markComputed = [&](ValueId id) { seen[id] = std::nullopt; };
    std::ranges::for_each(instruction.outputs, markComputed);
    for (const Region& region : instruction.regions) {
      std::ranges::for_each(region.parameters, markComputed);
    }
    if (instruction.kind == Instruction::Kind::Member) {
      const std::optional<SourceId> owner = seen.at(instruction.inputs.front());
      if (owner && isSupported({.kind = GuardSource::Kind::Member,
                                .id = instruction.outputs.front(),
                                .subject = *owner,
                                .detail = instruction.slot})) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

bool needsGradient(const Signature& signature) {
  return std::ranges::any_of(signature.tokens, [](const Token& token) {
    return token.kind == Token::Kind::Unsupported && token.reason == FallbackReason::Gradient;
  });
}

bool suitsOnlyAten(const Program& program, size_t begin, CallReader& call, const Options& options) {
  const Signature& signature = call.metadata().signature;
  if (needsGradient(signature)) {
    return true;
  }
  if (!hasTensor(signature.tokens) || hasSupportedTensor(signature.tokens, options)) {
    return false;
  }
  const GuardSources needed = call.sources();
  if (!findsSupportedTensor(program, begin, call, options)) {
    return true;
  }
  call.restart();
  for (const GuardSource& source : needed) {
    call.perform(source);
  }
  return false;
}

}  // namespace fusewire
