#pragma once

#include <vector>

namespace fusewire {

/// Either argument may be a list in braces.
template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace fusewire
