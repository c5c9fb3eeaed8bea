# oneDNN 3 on OpenMP, as the target `OneDnn::OneDnn`. It is sought in ONEDNN_ROOT, beside the
# Python environment (where tools/setup and conda put it), and on the system. A build
# by pip, which has tools/install_onednn.py's requirement, downloads it if no ONEDNN_ROOT is given.

cmake_path(GET Python_EXECUTABLE PARENT_PATH python_bin)
if(SKBUILD AND NOT ONEDNN_ROOT AND NOT EXISTS ${python_bin}/../onednn)
  set(ONEDNN_ROOT ${PROJECT_BINARY_DIR}/onednn)
  if(NOT EXISTS ${ONEDNN_ROOT}/lib/libdnnl.so.3)
    message(STATUS "Downloading oneDNN from conda-forge")
    execute_process(
      COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/install_onednn.py ${ONEDNN_ROOT})
  endif()
endif()
set(onednn_hints ${ONEDNN_ROOT} ${python_bin}/../onednn ${python_bin}/..)
find_path(OneDnn_INCLUDE_DIR oneapi/dnnl/dnnl.hpp HINTS ${onednn_hints} PATH_SUFFIXES include)
find_library(OneDnn_LIBRARY libdnnl.so.3 HINTS ${onednn_hints} PATH_SUFFIXES lib)

if(OneDnn_INCLUDE_DIR)
  # A second pool of threads would fight PyTorch's for the cores.
  file(STRINGS ${OneDnn_INCLUDE_DIR}/oneapi/dnnl/dnnl_config.h OneDnn_USES_OPENMP
    REGEX "define DNNL_CPU_THREADING_RUNTIME DNNL_RUNTIME_OMP")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OneDnn
  REQUIRED_VARS OneDnn_LIBRARY OneDnn_INCLUDE_DIR OneDnn_USES_OPENMP
  REASON_FAILURE_MESSAGE "Run `python tools/install_onednn.py FOLDER` and pass \
-DONEDNN_ROOT=FOLDER, or pass -DFUSEWIRE_ONEDNN=OFF.")

if(OneDnn_FOUND AND NOT TARGET OneDnn::OneDnn)
  add_library(OneDnn::OneDnn SHARED IMPORTED GLOBAL)
  set_target_properties(OneDnn::OneDnn PROPERTIES
    IMPORTED_LOCATION ${OneDnn_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${OneDnn_INCLUDE_DIR})
endif()
