# The PyTorch that Python_EXECUTABLE imports, as the target `fusewire_torch`.
# find_package(Torch) is no use here: with a CUDA build of PyTorch it demands a CUDA toolkit.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/python/build_backend/installed_torch.py
  OUTPUT_VARIABLE torch_facts
  COMMAND_ERROR_IS_FATAL ANY)
list(GET torch_facts 0 FUSEWIRE_TORCH_DIR)
list(GET torch_facts 1 FUSEWIRE_TORCH_VERSION) # Such as 2.14.
if(FUSEWIRE_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "Fusewire needs PyTorch 2.11 or newer, not ${FUSEWIRE_TORCH_VERSION}.")
endif()
list(GET torch_facts 2 torch_cxx11_abi)
message(STATUS "Found PyTorch ${FUSEWIRE_TORCH_VERSION}: ${FUSEWIRE_TORCH_DIR}")

add_library(fusewire_torch INTERFACE)
target_include_directories(fusewire_torch SYSTEM INTERFACE
  ${FUSEWIRE_TORCH_DIR}/include ${FUSEWIRE_TORCH_DIR}/include/torch/csrc/api/include)
target_link_libraries(fusewire_torch INTERFACE
  ${FUSEWIRE_TORCH_DIR}/lib/libtorch_cpu.so ${FUSEWIRE_TORCH_DIR}/lib/libc10.so)
# Types cross between all stages, so all are compiled with PyTorch's std::string.
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${torch_cxx11_abi})

# A precompiled header serves only files compiled with the same flags, so programs get a library's
# -fPIC too. The other flags let ccache cache files that use the header.
function(_fusewire_match_precompiled_header target)
  target_link_libraries(${target} PRIVATE fusewire_torch)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC
    $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/torch_headers.cpp CONTENT "")
add_library(torch_headers OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/torch_headers.cpp)
_fusewire_match_precompiled_header(torch_headers)
target_precompile_headers(torch_headers PRIVATE <ATen/ATen.h> <ATen/core/dispatch/Dispatcher.h>)
if(FUSEWIRE_TORCHSCRIPT)
  target_precompile_headers(torch_headers PRIVATE
    <torch/csrc/jit/api/module.h>
    <torch/csrc/jit/ir/alias_analysis.h>
    <torch/csrc/jit/ir/ir.h>
    <torch/csrc/jit/runtime/custom_operator.h>
    <torch/csrc/jit/runtime/interpreter.h>)
endif()

# Links `target` to PyTorch and gives it the JIT headers precompiled, which cuts a file's build time
# from 17 s to 5 s. A file with flags of its own (-fopenmp) must set SKIP_PRECOMPILE_HEADERS.
function(fusewire_use_torch target)
  _fusewire_match_precompiled_header(${target})
  target_precompile_headers(${target} REUSE_FROM torch_headers)
endfunction()
