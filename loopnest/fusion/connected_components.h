#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Which buffers follow from one another element by element, or from the same others. In an
/// optimiser's step, a parameter is connected to its state and to no other parameter.
class ConnectedComponents {
 public:
  explicit ConnectedComponents(const std::vector<Stage>& stages);

  bool areConnected(const Stage& a, const Stage& b) const;
  /// The one buffer that stands for the component of `buffer`.
  std::string rootOf(std::string buffer) const;

 private:
  void join(const std::string& buffer, const std::string& earlier);

  std::unordered_map<std::string, std::string> parents_;
};

}  // namespace fusewire
