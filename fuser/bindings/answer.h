#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace fusewire {

/// The text that a function of the C interface returns. It lasts until the thread's next answer.
inline const char* answer(const nlohmann::json& value) {
  thread_local std::string text;
  // A model's file may hold bytes that are no UTF-8.
  text = value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.c_str();
}

}  // namespace fusewire
