cmake_minimum_required(VERSION 3.22)
project(fusewire VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWIRE_LLVM "Build the CPU back end; without it, CPU graphs run in ATen" ON)
option(FUSEWIRE_TORCH "Build libfusewire.so; without it, only the compiler core is built" ON)
option(FUSEWIRE_TESTS "Build the C++ tests" OFF)

include(cmake/Settings.cmake)
if(FUSEWIRE_TORCH)
  include(cmake/Torch.cmake)
endif()

add_subdirectory(tensorexpr)
if(FUSEWIRE_TORCH)
  add_subdirectory(passes)
endif()
if(TARGET fusewire)
  add_subdirectory(python)
endif()

if(FUSEWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
