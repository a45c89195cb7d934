add_library(tensord_test_client STATIC mock.c support.c)
target_link_libraries(tensord_test_client PUBLIC tensord_static tensord_test_daemon tensord_notation)
tensord_include_module(tensord_test_client client)
tensord_include_module(tensord_test_client proto)

tensord_add_tests(tensord_test_client)
target_link_libraries(test_client_allocation PRIVATE tensord_faults)
target_compile_definitions(test_client_allocation
                           PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/tools/samples/")

add_executable(test_client_abi abi.c)
target_link_libraries(test_client_abi PRIVATE tensord::tensord tensord_testing ${CMAKE_DL_LIBS})
add_test(NAME client/abi COMMAND test_client_abi)

# Each example fails unless it works; the two that learn, unless their loss falls.
function(add_example_test name)
  add_test(NAME examples/${name} COMMAND ${PROJECT_SOURCE_DIR}/client/examples/with-daemon
                                         $<TARGET_FILE:example_${name}> ${ARGN})
  set_tests_properties(examples/${name} PROPERTIES TIMEOUT 300
                                                   ENVIRONMENT TENSORD=${PROJECT_BINARY_DIR}/bin/tensord)
endfunction()

if(TENSORD_TOOLS)
  add_example_test(first)
  set_tests_properties(examples/first PROPERTIES PASS_REGULAR_EXPRESSION
                                                 "^0 0 0 0\n0 1 2 0\n0 3 4 0\n0 0 0 0\n$")
  add_example_test(bias_layer)
  add_example_test(lenet --short)
endif()
