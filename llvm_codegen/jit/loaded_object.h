#pragma once

#include <string_view>

namespace llvm::orc {
class JITDylib;
}  // namespace llvm::orc

namespace fusewire {

/// An object file, linked into this process against `runtimeSymbols` for as long as this lives.
class LoadedObject {
 public:
  LoadedObject(std::string_view object, std::string_view entryName);
  ~LoadedObject();

  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;

  template <typename FunctionPointer>
  FunctionPointer entry() const {
    return reinterpret_cast<FunctionPointer>(entry_);
  }

 private:
  llvm::orc::JITDylib* library_ = nullptr;
  void (*entry_)() = nullptr;
};

}  // namespace fusewire
