fusewire_stage(tensorexpr)

# Eager's results change a little between versions. A build without PyTorch follows the oldest.
string(REGEX MATCH "([0-9]+)\\.([0-9]+)" version "${FUSEWIRE_TORCH_VERSION} 2.11")
set_source_files_properties(operators/common/torch_version.cpp PROPERTIES COMPILE_DEFINITIONS
  "FUSEWIRE_TORCH_MAJOR=${CMAKE_MATCH_1};FUSEWIRE_TORCH_MINOR=${CMAKE_MATCH_2}")
