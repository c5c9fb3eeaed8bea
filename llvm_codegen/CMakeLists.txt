list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(StaticLlvm 15 REQUIRED)
find_package(Sleef REQUIRED)
set(FUSEWIRE_LLVM_VERSION ${StaticLlvm_VERSION} PARENT_SCOPE)

fusewire_stage(llvm_codegen tensorexpr)
target_link_libraries(llvm_codegen PRIVATE StaticLlvm Sleef)
target_precompile_headers(llvm_codegen PRIVATE llvm_ir.h)
