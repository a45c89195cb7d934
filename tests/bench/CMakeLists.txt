find_package(OpenMP REQUIRED)

add_executable(bench-kernels kernels.c workload.c)
target_link_libraries(bench-kernels PRIVATE tensord_kernels OpenMP::OpenMP_C)
target_compile_definitions(bench-kernels PRIVATE WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.txt")
tensord_open_room(bench-kernels tests)
