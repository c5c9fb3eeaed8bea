#include "llvm_codegen/jit/loaded_object.h"

#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Support/Process.h>

#include <string>

#include "llvm_codegen/jit/runtime_symbols.h"
#include "llvm_codegen/llvm_versions.h"
#include "tensorexpr/support/errors.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {
namespace {

namespace orc = llvm::orc;

void require(llvm::Error error, const std::string& details = "") {
  if (error) {
    throw InternalError("LLVM could not load a kernel: " + details +
                        llvm::toString(std::move(error)));
  }
}

template <typename T>
T valueOf(llvm::Expected<T> result) {
  require(result.takeError());
  return std::move(*result);
}

/// The process's one ORC session. Linking is brief, so threads take turns.
class Linker {
 public:
  static Linker& instance() {
    // Never destroyed, as kernels in static storage may outlive anything that is.
    static auto* linker = new Linker();
    return *linker;
  }

  std::pair<orc::JITDylib*, void (*)()> load(std::string_view object, std::string_view entryName) {
    const std::scoped_lock lock(mutex_);
    reported_.clear();
    orc::JITDylib& library = session_.createBareJITDylib("kernel" + std::to_string(++libraries_));
    try {
      library.addToLinkOrder(runtime_);
      require(layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
      auto entry = session_.lookup({&library}, llvm::StringRef(entryName));
      require(entry.takeError(), reported_);
      return {&library, orc::ExecutorAddr(entry->getAddress()).toPtr<void (*)()>()};
    } catch (const InternalError&) {
      llvm::consumeError(session_.removeJITDylib(library));
      throw;
    }
  }

  void unload(orc::JITDylib& library) {
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(session_.removeJITDylib(library));  // At worst, its pages leak.
  }

 private:
  Linker()
      : session_(valueOf(orc::SelfExecutorProcessControl::Create(
            nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))),
        layer_(session_,
               std::make_unique<JitMemoryManager>(valueOf(llvm::sys::Process::getPageSize()))),
        runtime_(session_.createBareJITDylib("runtime")) {
    session_.setErrorReporter(
        [this](llvm::Error error) { reported_ += llvm::toString(std::move(error)) + "; "; });
    orc::SymbolMap symbols;
    for (const RuntimeSymbol& symbol : runtimeSymbols()) {
      symbols[session_.intern(symbol.name)] = symbolAt(symbol.address);
    }
    require(runtime_.define(orc::absoluteSymbols(std::move(symbols))));
  }

  Mutex mutex_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_;
  orc::JITDylib& runtime_;
  uint64_t libraries_ = 0;
  std::string reported_;  ///< The causes of a failed lookup, which its own error leaves out.
};

}  // namespace

LoadedObject::LoadedObject(std::string_view object, std::string_view entryName) {
  std::tie(library_, entry_) = Linker::instance().load(object, entryName);
}

LoadedObject::~LoadedObject() {
  Linker::instance().unload(*library_);
}

}  // namespace fusewire
