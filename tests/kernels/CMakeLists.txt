# A naive reference must round as it is written, on Arm too.
add_compile_options(-ffp-contract=off)

add_library(tensord_test_kernels STATIC batch_invariance.c bounded_work.c calls.c guarded.c harness.c
                                        layouts.c runner.c tensors.c windows.c)
target_link_libraries(tensord_test_kernels PUBLIC tensord_graph tensord_testing)

# See bounded_work.c.
if(CMAKE_CROSSCOMPILING OR CMAKE_C_FLAGS MATCHES "sanitize=thread")
  set(slowdown 0)
elseif(CMAKE_C_FLAGS MATCHES "sanitize|coverage" OR CMAKE_BUILD_TYPE STREQUAL Debug OR TENSORD_LOWER_AVX512)
  set(slowdown 40)
else()
  set(slowdown 1)
endif()
set_source_files_properties(bounded_work.c PROPERTIES COMPILE_DEFINITIONS ITEM_SLOWDOWN=${slowdown})

# Naive statements of what several operators' tests share.
file(GLOB references CONFIGURE_DEPENDS reference_*.c)
target_sources(tensord_test_kernels PRIVATE ${references})

tensord_add_tests(tensord_test_kernels)

# If two objects of an archive define one name, the linker takes either without a word.
add_test(NAME kernels/unique_symbols
         COMMAND sh -c "names=$(\"$0\" -g --defined-only \"$1\" | awk '$2 ~ /^[BDRT]$/ {print $3}') &&
                        test -n \"$names\" && ! echo \"$names\" | sort | uniq -d | grep ."
                 ${CMAKE_NM} $<TARGET_FILE:tensord_kernels>)
