#pragma once

#include <string>
#include <unordered_set>

namespace fusewire {

using BufferNames = std::unordered_set<std::string>;

}  // namespace fusewire
