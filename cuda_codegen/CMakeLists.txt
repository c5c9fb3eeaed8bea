fusewire_stage(cuda_codegen tensorexpr ${CMAKE_DL_LIBS})
