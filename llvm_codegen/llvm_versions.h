#pragma once

// All that differs between the supported versions of LLVM.

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/JITLink/JITLink.h>
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/CodeGen.h>

#if LLVM_VERSION_MAJOR >= 17
#include <llvm/TargetParser/Host.h>
#else
#include <llvm/Support/Host.h>
#endif

#if LLVM_VERSION_MAJOR >= 20
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#endif

#if LLVM_VERSION_MAJOR >= 21
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#else
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#endif

namespace fusewire {

#if LLVM_VERSION_MAJOR >= 18
constexpr auto kObjectFile = llvm::CodeGenFileType::ObjectFile;
constexpr auto kAssemblyFile = llvm::CodeGenFileType::AssemblyFile;
#else
constexpr auto kObjectFile = llvm::CGFT_ObjectFile;
constexpr auto kAssemblyFile = llvm::CGFT_AssemblyFile;
#endif

/// In the form that targets and modules take.
inline auto hostTriple() {
#if LLVM_VERSION_MAJOR >= 21
  return llvm::Triple(llvm::sys::getProcessTriple());
#else
  return llvm::sys::getProcessTriple();
#endif
}

inline auto symbolAt(void (*function)()) {
#if LLVM_VERSION_MAJOR >= 17
  return llvm::orc::ExecutorSymbolDef(llvm::orc::ExecutorAddr::fromPtr(function),
                                      llvm::JITSymbolFlags::Exported);
#else
  return llvm::JITEvaluatedSymbol::fromPointer(function);
#endif
}

#if LLVM_VERSION_MAJOR >= 19
using JitMemoryManager = llvm::jitlink::InProcessMemoryManager;
#else
/// These versions unmap an object only if it has an action to run first, so each gets an empty one.
class JitMemoryManager : public llvm::jitlink::InProcessMemoryManager {
 public:
  using InProcessMemoryManager::InProcessMemoryManager;

  void allocate(const llvm::jitlink::JITLinkDylib* library, llvm::jitlink::LinkGraph& graph,
                OnAllocatedFunction onAllocated) override {
    namespace shared = llvm::orc::shared;
    const auto doNothing = +[](const char* data, size_t size) {
      const auto succeed = []() -> llvm::Error { return llvm::Error::success(); };
      return shared::WrapperFunction<shared::SPSError()>::handle(data, size, succeed).release();
    };
    auto action = shared::WrapperFunctionCall::Create<shared::SPSArgList<>>(
        llvm::orc::ExecutorAddr::fromPtr(doNothing));
    graph.allocActions().push_back({{}, llvm::cantFail(std::move(action))});
    InProcessMemoryManager::allocate(library, graph, std::move(onAllocated));
  }
};
#endif

}  // namespace fusewire
