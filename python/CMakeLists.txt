# The built parts of the package. Installing with `--prefix python` completes it in place.

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${FUSEWIRE_TORCH_VERSION}\n")
install(TARGETS fusewire LIBRARY DESTINATION fusewire/lib)
if(FUSEWIRE_ONEDNN)
  file(REAL_PATH ${OneDnn_LIBRARY} onednn_file)
  install(FILES ${onednn_file} DESTINATION fusewire/lib RENAME libdnnl.so.3)
  install(DIRECTORY ${OneDnn_INCLUDE_DIR}/../share/doc/dnnl DESTINATION fusewire/licences OPTIONAL)
endif()
if(FUSEWIRE_LLVM)
  file(REAL_PATH ${FUSEWIRE_SLEEF} sleef_file)
  if(sleef_file MATCHES "libsleef\\.so\\.[0-9]+")
    install(FILES ${sleef_file} DESTINATION fusewire/lib RENAME ${CMAKE_MATCH_0})
  endif()
  # Where Debian and Ubuntu keep them.
  string(REGEX MATCH "^[0-9]+" llvm_major "${FUSEWIRE_LLVM_VERSION}")
  install(FILES /usr/share/doc/libsleef3/copyright DESTINATION fusewire/licences/sleef OPTIONAL)
  install(FILES /usr/share/doc/llvm-${llvm_major}-dev/copyright
    DESTINATION fusewire/licences/llvm OPTIONAL)
endif()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION fusewire/lib)

include(CMakePackageConfigHelpers)
configure_file(fusewire-config.cmake.in fusewire-config.cmake @ONLY)
write_basic_package_version_file(fusewire-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fusewire-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/fusewire-config-version.cmake
  DESTINATION fusewire/lib/cmake/fusewire)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/fuser/include DESTINATION fusewire)
install(FILES _fusewire_autoload.py DESTINATION .)
