#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusewire {

/// Reads variables as people type them: in any case, with spaces around values, and with spaces,
/// commas, colons or semicolons in lists. One that is unset, empty or nonsense gives nothing.
class Environment {
 public:
  using Choices = std::vector<std::string_view>;

  std::optional<bool> flag(const char* name);
  /// A position in `choices`.
  std::optional<size_t> choice(const char* name, const Choices& choices);
  std::optional<int64_t> integer(const char* name, int64_t least, int64_t most);

  /// Absolute, and with a leading `~` expanded.
  static std::optional<std::filesystem::path> path(const char* name);

  /// In lower case.
  static std::vector<std::string> words(const char* name);
  std::vector<std::string> anyOf(const char* name, const Choices& choices);

  /// One for each variable that was nonsense.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void reject(const char* name, const std::string& expected);

  std::vector<std::string> warnings_;
};

}  // namespace fusewire
