# The built parts of the package. Installing with `--prefix python` completes it in place.

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${FUSEWIRE_TORCH_VERSION}\n")
install(TARGETS fusewire LIBRARY DESTINATION fusewire/lib)

# Puts `library`, if it is a shared one, beside libfusewire.so under its soname.
function(carry library)
  file(REAL_PATH ${library} file)
  if(file MATCHES "lib[a-z]+\\.so\\.[0-9]+")
    install(FILES ${file} DESTINATION fusewire/lib RENAME ${CMAKE_MATCH_0})
  endif()
endfunction()

# Takes the licence from where Debian and Ubuntu keep that of `package`.
function(carry_licence name package)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION fusewire/licences/${name} OPTIONAL)
endfunction()

# The code of these headers is compiled in.
carry_licence(fmt libfmt-dev)
carry_licence(nlohmann_json nlohmann-json3-dev)
if(TARGET cudnn_headers)
  get_target_property(folders cudnn_headers INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM folders APPEND /../nvidia_cudnn_frontend-*.dist-info/licenses/LICENSE.txt)
  file(GLOB licence ${folders})
  install(FILES ${licence} DESTINATION fusewire/licences/cudnn_frontend)
endif()

if(FUSEWIRE_ONEDNN)
  carry(${OneDnn_LIBRARY})
  install(DIRECTORY ${OneDnn_INCLUDE_DIR}/../share/doc/dnnl DESTINATION fusewire/licences OPTIONAL)
endif()
if(FUSEWIRE_LLVM)
  carry(${FUSEWIRE_SLEEF})
  carry_licence(sleef libsleef3)
  string(REGEX MATCH "^[0-9]+" llvm_major "${FUSEWIRE_LLVM_VERSION}")
  carry_licence(llvm llvm-${llvm_major}-dev)
  # LLVM may call these, and manylinux does not promise them.
  if(FUSEWIRE_LIBRARY_zstd)
    carry(${FUSEWIRE_LIBRARY_zstd})
    carry_licence(zstd libzstd1)
  endif()
  if(FUSEWIRE_LIBRARY_tinfo)
    carry(${FUSEWIRE_LIBRARY_tinfo})
    carry_licence(ncurses libtinfo6)
  endif()
endif()
install(FILES NOTICE DESTINATION fusewire/licences)
if(SKBUILD) # A build by pip, which has patchelf.
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_SOURCE_DIR}/build_backend/private_names.py]]
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/fusewire/lib\")")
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
