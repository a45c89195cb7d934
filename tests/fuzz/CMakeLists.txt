add_library(tensord_fuzz OBJECT target.c)
target_link_libraries(tensord_fuzz PUBLIC tensord_notation)

add_library(tensord_fuzz_calls OBJECT compose.c ../kernels/calls.c ../kernels/tensors.c)
target_link_libraries(tensord_fuzz_calls PUBLIC tensord_graph tensord_testing)

# Other builds compile the targets, so that they are linted and do not rot, but cannot link them.
add_custom_target(fuzzers)
function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 with "" "" "SOURCES;LIBRARIES")
  if(TENSORD_FUZZERS)
    add_executable(fuzz_${name} fuzz_${name}.c ${with_SOURCES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.c ${with_SOURCES})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE tensord_fuzz ${with_LIBRARIES})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_fuzzer(operators LIBRARIES tensord_fuzz_calls)
add_fuzzer(requests SOURCES mutate.c call_seeds.c
           LIBRARIES tensord_fuzz_calls tensord_server tensord_test_models)
add_fuzzer(http LIBRARIES tensord_server tensord_onnx_testing)
add_fuzzer(responses SOURCES mutate.c LIBRARIES tensord_client tensord_proto tensord_types)
add_fuzzer(npy SOURCES ../../client/tools/npy.c ../../client/tools/elements.c
           LIBRARIES tensord_json tensord_types m)
tensord_include_module(fuzz_npy client)
add_fuzzer(models LIBRARIES tensord_test_stepped)
