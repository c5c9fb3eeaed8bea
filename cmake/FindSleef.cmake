# Defines the target `Sleef`. Set FUSEWIRE_SLEEF to choose the library.

find_library(FUSEWIRE_SLEEF NAMES sleef DOC "The SLEEF library to link")

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Sleef
  REQUIRED_VARS FUSEWIRE_SLEEF
  REASON_FAILURE_MESSAGE "Install libsleef-dev, or configure with -DFUSEWIRE_LLVM=OFF.")

if(Sleef_FOUND AND NOT TARGET Sleef)
  add_library(Sleef INTERFACE IMPORTED)
  target_link_libraries(Sleef INTERFACE ${FUSEWIRE_SLEEF})
endif()
