#include "fuser/frontend/export/control_flow.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

namespace fusewire::pt2 {
namespace {

using torch::jit::Stack;

void setAutocast(const Autocast& mode) {
  at::autocast::set_autocast_enabled(mode.device, mode.isOn);
  at::autocast::set_autocast_dtype(mode.device, mode.dtype);
}

/// Every other item of each sequence, from `first` up to `end`.
Stack everyOther(const Stack& sequences, int64_t first, std::optional<int64_t> end = std::nullopt) {
  Stack items;
  for (const c10::IValue& sequence : sequences) {
    items.emplace_back(sequence.toTensor().slice(0, first, end, 2));
  }
  return items;
}

void copyEach(const Stack& targets, const Stack& sources) {
  for (size_t position = 0; position < targets.size(); ++position) {
    targets[position].toTensor().copy_(sources[position].toTensor());
  }
}

/// The scan of the neighbouring pairs gives the odd results, from which the even ones follow.
Stack scanInPairs(const Stack& sequences, Group& body, const Stack& captures) {
  const auto combine = [&](Stack stack, const Stack& later) {
    stack.insert(stack.end(), later.begin(), later.end());
    stack.insert(stack.end(), captures.begin(), captures.end());
    body.run(stack);
    return stack;
  };
  Stack results;
  for (const c10::IValue& sequence : sequences) {
    results.emplace_back(sequence.toTensor().new_empty(sequence.toTensor().sizes()));
  }
  copyEach(everyOther(results, 0, 1), everyOther(sequences, 0, 1));
  const int64_t length = sequences.front().toTensor().size(0);
  if (length < 2) {
    return results;
  }
  const Stack pairs = combine(everyOther(sequences, 0, -1), everyOther(sequences, 1));
  TORCH_CHECK_VALUE(pairs.front().toTensor().size(0) == length / 2,
                    "The function of an associative scan is not pointwise");
  Stack odd = scanInPairs(pairs, body, captures);
  copyEach(everyOther(results, 1), odd);
  if (length > 2) {
    for (c10::IValue& each : odd) {
      each = each.toTensor().narrow(0, 0, (length - 1) / 2);
    }
    copyEach(everyOther(results, 2), combine(odd, everyOther(sequences, 2)));
  }
  return results;
}

}  // namespace

Action condAction(Bodies bodies) {
  return [bodies = std::move(bodies)](Stack& stack) {
    const bool holds = isSet(stack.front());
    stack.erase(stack.begin());
    bodies[holds ? 0 : 1]->run(stack);
  };
}

Action associativeScanAction(size_t sequences, Bodies bodies) {
  return [sequences, bodies = std::move(bodies)](Stack& stack) {
    const Stack captures = torch::jit::pop(stack, stack.size() - sequences);
    stack = scanInPairs(stack, *bodies[0], captures);
  };
}

Action autocastAction(const Autocast& mode, Bodies bodies) {
  return [mode, bodies = std::move(bodies)](Stack& stack) {
    const Autocast before{mode.device, at::autocast::is_autocast_enabled(mode.device),
                          at::autocast::get_autocast_dtype(mode.device)};
    const bool wasCaching = at::autocast::is_autocast_cache_enabled();
    const auto restore = c10::make_scope_exit([&] {
      setAutocast(before);
      at::autocast::set_autocast_cache_enabled(wasCaching);
    });
    setAutocast(mode);
    at::autocast::set_autocast_cache_enabled(false);  // Nothing would clear it.
    bodies[0]->run(stack);
  };
}

}  // namespace fusewire::pt2
