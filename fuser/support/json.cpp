#include "fuser/support/json.h"

#include <array>
#include <charconv>

namespace fusewire {

Json::Json(double value) {
  std::array<char, 32> digits{};
  const auto written = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                                     std::chars_format::scientific);
  text_.assign(digits.data(), written.ptr);
}

Json::Json(std::string_view value) : text_("\"") {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  for (const unsigned char character : value) {
    if (character < ' ' || character == '"' || character == '\\') {
      text_ += {'\\', 'u', '0', '0', kHexDigits[character / 16], kHexDigits[character % 16]};
    } else {
      text_ += static_cast<char>(character);
    }
  }
  text_ += '"';
}

Json Json::object(const std::vector<Member>& members) {
  Json result;
  result.text_ = "{";
  for (const auto& [name, value] : members) {
    result.separate();
    result.text_ += Json(name).text_ + ": " + value.text_;
  }
  result.text_ += "}";
  return result;
}

}  // namespace fusewire
