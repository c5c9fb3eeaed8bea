# The built parts of the package. Installing with `--prefix python` completes it in place.

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${FUSEWIRE_TORCH_VERSION}\n")
install(TARGETS fusewire LIBRARY DESTINATION fusewire/lib)
if(FUSEWIRE_ONEDNN)
  file(REAL_PATH ${OneDnn_LIBRARY} onednn_file)
  install(FILES ${onednn_file} DESTINATION fusewire/lib RENAME libdnnl.so.3)
  install(DIRECTORY ${OneDnn_INCLUDE_DIR}/../share/doc/dnnl DESTINATION fusewire/licences OPTIONAL)
endif()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION fusewire/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/fuser/include DESTINATION fusewire)
install(FILES _fusewire_autoload.py DESTINATION .)
