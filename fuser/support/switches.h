#pragma once

#include <optional>

namespace fusewire {

/// Whether fusion is on for this thread.
bool isEnabled();

/// With nothing, this thread follows the process again. Returns the setting that it replaces.
std::optional<bool> setThreadEnabled(std::optional<bool> on);

}  // namespace fusewire
