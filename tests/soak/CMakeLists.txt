add_executable(soak episodes.c footprint.c main.c stalls.c)
target_link_libraries(soak PRIVATE tensord_test_client)

add_executable(bench-reliability figures.c footprint.c ../../client/tools/bench/histogram.c)
target_link_libraries(bench-reliability PRIVATE tensord_test_client)
