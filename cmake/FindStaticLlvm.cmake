# Defines the target `StaticLlvm`: the headers and archives of ORC, the optimiser and the X86 back
# end. Set FUSEWIRE_LLVM_CONFIG to choose among several installations.

set(llvm_config_names)
foreach(version 22 21 20 19 18 17 16 15)
  list(APPEND llvm_config_names llvm-config-${version})
endforeach()
find_program(FUSEWIRE_LLVM_CONFIG NAMES ${llvm_config_names} llvm-config
             DOC "The llvm-config of the LLVM to link")

function(ask_llvm_config result)
  execute_process(COMMAND ${FUSEWIRE_LLVM_CONFIG} --link-static ${ARGN}
                  OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

if(FUSEWIRE_LLVM_CONFIG)
  ask_llvm_config(StaticLlvm_VERSION --version)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(StaticLlvm
  REQUIRED_VARS FUSEWIRE_LLVM_CONFIG
  VERSION_VAR StaticLlvm_VERSION
  REASON_FAILURE_MESSAGE "Install llvm-22-dev, or configure with -DFUSEWIRE_LLVM=OFF.")

if(StaticLlvm_FOUND AND NOT TARGET StaticLlvm)
  ask_llvm_config(llvm_headers --includedir)
  ask_llvm_config(llvm_archives --libfiles orcjit x86codegen scalaropts)
  list(FILTER llvm_archives EXCLUDE REGEX "Polly")

  # Of the system libraries that llvm-config may list, these components call only three. Their
  # run-time packages are enough.
  ask_llvm_config(llvm_system_libraries --system-libs)
  foreach(file libz.so.1 libzstd.so.1 libtinfo.so.6)
    string(REGEX REPLACE "^lib([a-z]+).*" "\\1" name ${file})
    if(llvm_system_libraries MATCHES "(-l|/lib)${name}($|;|\\.)")
      find_library(FUSEWIRE_LIBRARY_${name} NAMES ${name} ${file} REQUIRED)
      list(APPEND llvm_archives ${FUSEWIRE_LIBRARY_${name}})
    endif()
  endforeach()
  find_package(Threads REQUIRED)

  add_library(StaticLlvm INTERFACE IMPORTED)
  target_include_directories(StaticLlvm INTERFACE ${llvm_headers})
  target_link_libraries(StaticLlvm INTERFACE ${llvm_archives} Threads::Threads ${CMAKE_DL_LIBS})
  # Triton and others bring an LLVM of their own into the process, so none of ours may be exported.
  target_link_options(StaticLlvm INTERFACE LINKER:--gc-sections LINKER:--exclude-libs,ALL)
endif()
