#pragma once

// The part of LLVM that building IR needs. This header is precompiled.

#include <llvm/Analysis/TargetFolder.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <vector>

namespace fusewire {

using llvm::Type;
using llvm::Value;
using Values = std::vector<Value*>;

}  // namespace fusewire
