# A naive reference must round as it is written, on Arm too.
add_compile_options(-ffp-contract=off)

add_library(tensord_test_kernels STATIC bounded_work.c calls.c guarded.c harness.c layouts.c runner.c tensors.c windows.c)
target_link_libraries(tensord_test_kernels PUBLIC tensord_graph tensord_testing)

# Naive statements of what several operators' tests share.
file(GLOB references CONFIGURE_DEPENDS reference_*.c)
target_sources(tensord_test_kernels PRIVATE ${references})

tensord_add_tests(tensord_test_kernels)
