#include "fuser/support/environment.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <sstream>

namespace fusewire {
namespace {

/// Empty if the variable is unset.
std::string textOf(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string trimmed(std::string text) {
  constexpr const char* kSpaces = " \t\r\n";
  text.erase(text.find_last_not_of(kSpaces) + 1);
  text.erase(0, text.find_first_not_of(kSpaces));
  return text;
}

std::string join(const Environment::Choices& choices) {
  std::string text;
  for (const std::string_view choice : choices) {
    text += text.empty() ? "" : ", ";
    text += choice;
  }
  return text;
}

bool isOneOf(const std::string& word, const Environment::Choices& choices) {
  return std::ranges::find(choices, word) != choices.end();
}

}  // namespace

std::optional<bool> Environment::flag(const char* name) {
  const std::vector<std::string> given = words(name);
  if (given.size() == 1 && isOneOf(given.front(), {"1", "on", "true", "yes"})) {
    return true;
  }
  if (given.size() == 1 && isOneOf(given.front(), {"0", "off", "false", "no"})) {
    return false;
  }
  if (!given.empty()) {
    reject(name, "0 or 1");
  }
  return std::nullopt;
}

std::optional<size_t> Environment::choice(const char* name, const Choices& choices) {
  const std::vector<std::string> given = words(name);
  if (given.size() == 1 && isOneOf(given.front(), choices)) {
    return std::ranges::find(choices, given.front()) - choices.begin();
  }
  if (!given.empty()) {
    reject(name, "one of " + join(choices));
  }
  return std::nullopt;
}

std::optional<int64_t> Environment::integer(const char* name, int64_t least, int64_t most) {
  const std::vector<std::string> given = words(name);
  if (given.empty()) {
    return std::nullopt;
  }
  const char* const last = given.front().data() + given.front().size();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(given.front().data(), last, value);
  if (given.size() == 1 && error == std::errc() && end == last && value >= least && value <= most) {
    return value;
  }
  reject(name, fmt::format("a whole number from {} to {}", least, most));
  return std::nullopt;
}

std::optional<std::filesystem::path> Environment::path(const char* name) {
  std::string text = trimmed(textOf(name));
  if (const char* const home = std::getenv("HOME");
      home != nullptr && (text + "/").starts_with("~/")) {
    text.replace(0, 1, home);
  }
  std::error_code failure;
  const std::filesystem::path absolute = std::filesystem::absolute(text, failure);
  return text.empty() || failure ? std::nullopt : std::optional(absolute);
}

std::vector<std::string> Environment::words(const char* name) {
  std::string text = textOf(name);
  for (char& letter : text) {
    const bool separates = letter == ',' || letter == ':' || letter == ';';
    letter = separates ? ' ' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  std::istringstream stream(text);
  std::vector<std::string> result;
  for (std::string word; stream >> word;) {
    result.push_back(word);
  }
  return result;
}

std::vector<std::string> Environment::anyOf(const char* name, const Choices& choices) {
  std::vector<std::string> given = words(name);
  if (std::ranges::all_of(given, [&](const std::string& word) { return isOneOf(word, choices); })) {
    return given;
  }
  reject(name, "any of " + join(choices));
  return {};
}

void Environment::reject(const char* name, const std::string& expected) {
  std::string value = textOf(name);
  std::ranges::replace(value, '\n', ' ');
  warnings_.push_back(
      fmt::format(R"({} is "{}", but takes {}. The default applies.)", name, value, expected));
}

}  // namespace fusewire
