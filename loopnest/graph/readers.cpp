#include "loopnest/graph/readers.h"

namespace fusewire {

Readers findReaders(const Stages& stages, const BufferNames& outputs) {
  Readers readers;
  for (size_t position = stages.size(); position-- > 0;) {
    const Stage& stage = stages[position];
    const std::string& name = stage.buffer.name;
    if (stage.is<Assertion>() || isRngCall(stage) || outputs.contains(name) ||
        readers.contains(name)) {
      for (const std::string& buffer : buffersReadBy(stage)) {
        readers[buffer].push_back(position);
      }
    }
  }
  return readers;
}

}  // namespace fusewire
