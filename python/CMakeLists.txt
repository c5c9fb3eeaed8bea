# The built parts of the package. Installing with `--prefix python` completes it in place.

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${FUSEWIRE_TORCH_VERSION}\n")
install(TARGETS fusewire LIBRARY DESTINATION fusewire/lib)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION fusewire/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/fuser/include DESTINATION fusewire)
install(FILES _fusewire_autoload.py DESTINATION .)
