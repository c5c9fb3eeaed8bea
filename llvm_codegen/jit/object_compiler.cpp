#include "llvm_codegen/jit/object_compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/TypeBasedAliasAnalysis.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <mutex>
#include <new>
#include <tuple>

#include "llvm_codegen/emit/stmt_emitter.h"
#include "llvm_codegen/jit/single_lane_stores.h"
#include "llvm_codegen/llvm_versions.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

[[noreturn]] void throwLlvmError(const std::string& message) {
  throw InternalError("LLVM failed: " + message);
}

/// LLVM's instruction scheduler doubles the time that a long kernel takes to compile. Kernels ran
/// no faster for it on Ice Lake: their order already interleaves the registers of a wide vector.
void disableScheduling() {
  if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup("enable-misched")) {
    option->addOccurrence(0, option->ArgStr, "false");
  }
}

/// This copy of LLVM is private, so its global settings affect no one else.
void initialiseLlvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  disableScheduling();
  // LLVM would end the process. Unwinding through it leaks, which is the lesser harm.
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { throwLlvmError(reason); });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

/// Keeps the errors that LLVM would print before it exits.
struct ErrorCollector : llvm::DiagnosticHandler {
  explicit ErrorCollector(std::string& errors) : stream(errors) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& diagnostic) override {
    if (diagnostic.getSeverity() == llvm::DS_Error) {
      llvm::DiagnosticPrinterRawOStream printer(stream);
      diagnostic.print(printer);
    }
    return true;
  }

  llvm::raw_string_ostream stream;
};

const char* processorLevel(VectorIsa isa) {
  switch (isa) {
    case VectorIsa::Avx512:
      return "x86-64-v4";
    case VectorIsa::Avx2:
      return "x86-64-v3";
    default:
      return "x86-64";
  }
}

std::string extensionsOf(const VectorTarget& target) {
  std::vector<std::string> extensions;
  if (target.hasVbmi) {
    extensions.emplace_back("+avx512vbmi");
  }
  if (target.hasVnni) {
    extensions.emplace_back("+avx512vnni");
  }
  return fmt::format("{}", fmt::join(extensions, ","));
}

void setAttributes(llvm::Function& function, const VectorTarget& target) {
  const std::string vectorBits = std::to_string(8 * vectorBytes(target.isa));
  function.addFnAttr("prefer-vector-width", vectorBits);
  function.addFnAttr("min-legal-vector-width", vectorBits);
  function.addFnAttr("tune-cpu", llvm::sys::getHostCPUName());
}

/// The IR is already vectorised, and its expressions are shared. What is left is to put stack
/// slots in registers, share splats and addresses, and hoist what is invariant.
void optimise(llvm::Module& module, const llvm::TargetMachine& machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createTypeBasedAAWrapperPass());
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.run(module);
}

}  // namespace

ObjectCompiler::ObjectCompiler(const VectorTarget& target) : target_(target) {
  static std::once_flag once;
  std::call_once(once, initialiseLlvm);

  std::string error;
  const llvm::Target* x86 = llvm::TargetRegistry::lookupTarget(hostTriple(), error);
  if (x86 == nullptr) {
    throwLlvmError(error);
  }
  machine_.reset(x86->createTargetMachine(hostTriple(), processorLevel(target.isa),
                                          extensionsOf(target), llvm::TargetOptions(),
                                          llvm::Reloc::PIC_));
  ensure(machine_ != nullptr, "LLVM can generate code for this host");
}

ObjectCompiler::~ObjectCompiler() = default;

std::string ObjectCompiler::identityFor(const VectorTarget& target) {
  return fmt::format("{}{}{}, tuned for {}", "LLVM " LLVM_VERSION_STRING " for ",
                     processorLevel(target.isa), extensionsOf(target),
                     llvm::sys::getHostCPUName().str());
}

std::string ObjectCompiler::compile(const Kernel& kernel) {
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto* const module = new llvm::Module(kernel.name, *context);  // The context owns it.
  try {
    build(kernel, *module);
    return generate(*module, Format::Object);
  } catch (const std::bad_alloc&) {
    std::ignore = context.release();  // LLVM stopped half way, and could crash if destroyed.
    throw;
  }
}

std::vector<Listing> ObjectCompiler::listings(const Kernel& kernel) {
  llvm::LLVMContext context;
  llvm::Module module(kernel.name, context);
  build(kernel, module);
  std::string text;
  llvm::raw_string_ostream(text) << module;
  return {{"llvm", text}, {"asm", generate(module, Format::Assembly)}};
}

void ObjectCompiler::build(const Kernel& kernel, llvm::Module& module) {
  module.setTargetTriple(hostTriple());
  module.setDataLayout(machine_->createDataLayout());
  emitKernel(kernel, target_, module);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) {
      function.setDoesNotThrow();
      setAttributes(function, target_);
    }
  }

  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) {
    throwLlvmError(problems);
  }
  optimise(module, *machine_);
  scalariseSingleLaneStores(module);
}

std::string ObjectCompiler::generate(llvm::Module& module, Format format) {
  std::string errors;
  module.getContext().setDiagnosticHandler(std::make_unique<ErrorCollector>(errors));

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  {
    // The pass manager flushes assembly when it is destroyed.
    llvm::legacy::PassManager passes;
    if (machine_->addPassesToEmitFile(passes, stream, nullptr,
                                      format == Format::Object ? kObjectFile : kAssemblyFile)) {
      throwLlvmError("the target cannot emit code");
    }
    passes.run(module);
  }
  module.getContext().setDiagnosticHandler(std::make_unique<llvm::DiagnosticHandler>());
  if (!errors.empty()) {
    throwLlvmError(errors);
  }
  return std::string(code);
}

}  // namespace fusewire
