#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusewire {

/// The text of a JSON value, whatever the program's locale is.
class Json {
 public:
  using Member = std::pair<std::string_view, Json>;

  Json() = default;
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}

  static Json object(const std::vector<Member>& members);

  /// Of what `convert` makes of each item.
  static Json array(const auto& items, const auto& convert) {
    Json result;
    result.text_ = "[";
    for (const auto& item : items) {
      result.separate();
      result.text_ += Json(convert(item)).text_;
    }
    result.text_ += "]";
    return result;
  }

  const std::string& text() const { return text_; }

 private:
  void separate() { text_ += text_.size() > 1 ? ", " : ""; }

  std::string text_ = "null";
};

}  // namespace fusewire
