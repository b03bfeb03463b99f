# Test-only builds of the shipped kernel source, under sanitizers. They take CPU tensors.

function(sanitise target sanitizers)
  target_compile_options(${target} PRIVATE -O1 -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
  # Inlining and unrolling would multiply the instrumented code, and the time that it takes to compile.
  target_compile_definitions(${target} PRIVATE ANICA_SMALL_CODE)
endfunction()

set_source_files_properties(${CSRC}/cuda/kernels.cu PROPERTIES LANGUAGE CXX)
foreach(kind address thread)
  add_back_end(_cuda_${kind} cuda "CUDA source on the host" false ${CSRC}/cuda/kernels.cu)
  target_include_directories(_cuda_${kind} PRIVATE ${CMAKE_CURRENT_LIST_DIR})
endforeach()
sanitise(_cuda_address address,undefined)
sanitise(_cuda_thread thread)

# The AVX-512 build's vectors and tiles, in instructions that any processor has.
add_cpu_back_end(wide 64 -Wno-psabi)
sanitise(_cpu_wide address,undefined)
